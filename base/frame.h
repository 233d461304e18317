/* CoreSight's frames, which mix the trace of several units (Arm IHI 0029, D4). */
#ifndef TD_FRAME_H
#define TD_FRAME_H

#include "base/common.h"

#define TD_FRAME_SIZE 16
#define TD_TRACE_IDS 128
#define TD_FIRST_RESERVED_ID 0x70

/* A frame of four sync words, by which Linux marks a break in a buffer. */
static inline bool td_frame_is_barrier(const u8 *frame)
{
    const u64 two_syncs = 0x7fffffff7fffffff;
    return td_load64(frame) == two_syncs && td_load64(frame + 8) == two_syncs;
}

#endif
