/* The reading end of a ring that the kernel writes: perf's records, or its AUX trace. */
#ifndef TD_RING_H
#define TD_RING_H

#include "base/buffer.h"

struct td_ring {
    u8 *bytes;
    u64 size;  /* a power of two */
    u64 *head; /* the writer's; both counters only grow */
    u64 *tail;
};

/*
 * Appends what is new, and frees its room. Returns its position in the stream. That is past the old
 * tail if the writer lapped the reader, which only one that overwrites can: stop such a one first.
 */
u64 td_ring_take(const struct td_ring *ring, struct td_buffer *out);

#endif
