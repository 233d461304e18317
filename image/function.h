/*
 * What counts as one function, for every filter, stack and report.
 *
 * A *part* is code that a compiler or optimiser moved out of a function, as in "work.cold". It is
 * entered by a jump, and belongs to the same call. A *copy*, as in "work.isra.0", is called like a
 * function of its own, and still answers to the name that the source has.
 */
#ifndef TD_FUNCTION_H
#define TD_FUNCTION_H

#include "image/image.h"

/* Where there is no symbol, all but `image` is zero. */
struct td_function {
    struct td_image *image; /* or NULL */
    const char *name;       /* of the whole, as it is printed */
    struct td_symbols *table;
    struct td_symbol *symbol; /* at the address */
    struct td_symbol *whole;  /* the same, unless that is a part */
    u64 offset;               /* into `symbol` */
    bool is_part;
};

/* Any thread may ask. */
struct td_function td_image_function(struct td_image *image, u64 position);

/* Whether the function has that name: its own, an alias's, or the source's for either. */
bool td_function_is_named(const struct td_function *function, const char *wanted);
/* Whether a symbol's name is that one: as it is, demangled, or without what a build adds. */
bool td_name_matches(struct td_images *images, const char *name, const char *wanted);
/* The length of a name without the suffix of a part, a copy or a version. */
size_t td_stem_length(struct td_images *images, const char *name);

#endif
