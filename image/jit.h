/* What a JIT compiler tells perf: code in a jitdump file, or only names in a perf map. */
#ifndef TD_JIT_H
#define TD_JIT_H

#include "image/image.h"

struct td_jit_dump {
    TD_VECTOR(struct td_mapping) code; /* each load and move, in the file's order and clock */
    bool counts_ticks;                 /* that clock is the processor's counter */
    u64 damaged_at;                    /* the offset from which it could not be read, or 0 */
};

/* Whether a file has the name of a jitdump: jit-PID.dump. */
bool td_jit_is_dump(const char *path);
/*
 * Finds and reads the file of a new TD_IMAGE_JIT; without one the image is left with no `elf`. Free
 * the dump's code. False if memory ran out.
 */
bool td_jit_read_dump(struct td_image *image, struct td_jit_dump *dump);
/* Adds the names in /tmp/perf-PID.map to anonymous memory. False if memory ran out. */
bool td_jit_read_map(struct td_image *image);

#endif
