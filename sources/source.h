/* Sources read one kind of container each. To add one, write its table and list it in source.c. */
#ifndef TD_SOURCE_H
#define TD_SOURCE_H

#include "machine/capture.h"
#include "sources/options.h"

struct td_source {
    const char *format;
    /* Whether the input is of this kind. `head` holds its first bytes, unless it is a directory. */
    bool (*recognizes)(const struct td_file *file, const u8 *head, size_t size);
    /* Fills in the capture. Damage that leaves something to decode is a note, not an error. */
    td_error *(*read)(struct td_capture *capture, struct td_file *file);
};

extern const struct td_source td_source_perf;
extern const struct td_source td_source_kdebug;
extern const struct td_source td_source_snapshot;
extern const struct td_source td_source_core;
extern const struct td_source td_source_golden;
extern const struct td_source td_source_raw;

/* Reads an input of any known kind, and seals the capture's machine. */
td_error *td_source_read(struct td_capture *capture, const char *path);
/* The same for one of the capture's files, whose kind is known. */
td_error *td_source_read_as(struct td_capture *capture, struct td_file *file,
                            const struct td_source *source);

/* custom.c: a source's read() for one that the library's user has added. */
td_error *td_custom_read(struct td_capture *capture, struct td_file *file,
                         const struct td_custom_source *custom);

#endif
