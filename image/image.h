/*
 * Images: the files, or other bytes, that hold the traced code. One is looked for when it is first
 * needed. After the source has added them all, any thread may use any image.
 *
 * A *position* names a byte of an image the way that its mappings do: the file offset for a
 * program or library, and the run-time address for the kernel.
 */
#ifndef TD_IMAGE_H
#define TD_IMAGE_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/buffer.h"
#include "base/map.h"
#include "base/options.h"
#include "image/elf.h"
#include "image/symbols.h"

enum td_image_kind {
    TD_IMAGE_FILE,
    TD_IMAGE_KERNEL,
    TD_IMAGE_ANONYMOUS, /* memory with no file behind it */
    TD_IMAGE_BYTES,     /* bytes that the capture itself holds */
};

enum td_architecture {
    TD_ARCH_UNKNOWN,
    TD_ARCH_X86,
    TD_ARCH_ARM,
};

/* Consecutive positions of an image, and their bytes. */
struct td_extent {
    u64 position;
    u64 size;
    const u8 *bytes;
};

struct td_image {
    struct td_images *set;
    enum td_image_kind kind;
    const char *name; /* as the capture has it */
    size_t index;     /* in the set */
    struct td_build_id build_id;
    const char *anchor; /* for the kernel: a symbol, and the address that it had */
    u64 anchor_address;

    /* Set when it is first needed. */
    atomic_bool searched;
    char *path;             /* of the file that was taken, or NULL */
    struct td_buffer tried; /* the files that were not, each with the reason */
    bool wrong_build;       /* one of those had another build ID */
    struct td_elf *elf;
    u64 slide;                           /* for the kernel: position minus ELF address */
    TD_VECTOR(struct td_extent) extents; /* sorted */

    atomic_bool symbols_read;
    struct td_symbols symbols;
};

struct td_images {
    const struct td_options *options;
    enum td_architecture architecture;
    TD_VECTOR(struct td_image *) all;
    struct td_map by_name;
    struct td_arena arena;
    pthread_mutex_t lock; /* libelf is not thread-safe */
    atomic_bool out_of_memory;
};

void td_images_init(struct td_images *images, const struct td_options *options);
void td_images_deinit(struct td_images *images);

/* The image of that name and build ID (which may be NULL), added if new. NULL without memory. */
struct td_image *td_images_add(struct td_images *images, enum td_image_kind kind, const char *name,
                               const struct td_build_id *build_id);
/* A new image that holds a copy of some bytes, from position 0. */
struct td_image *td_images_add_bytes(struct td_images *images, const char *name, const void *bytes,
                                     size_t size);

/* Whether the image's code was found. */
bool td_image_found(struct td_image *image);
/* What a user can do about an image, which may be NULL, that has no code where the trace went. */
const char *td_image_cure(const struct td_image *image);
/* Points at the bytes from `position` on and returns how many there are, or 0. */
size_t td_image_bytes(struct td_image *image, u64 position, const u8 **bytes);
/* The name of the symbol that covers `position`, or NULL, and how far into it that is. */
const char *td_image_symbol(struct td_image *image, u64 position, u64 *offset);

#endif
