/* CoreSight's frames of 16 bytes, which mix the trace of several units (Arm IHI 0029, D4). */
#ifndef TD_FRAMES_H
#define TD_FRAMES_H

#include "base/common.h"

#define TD_FRAME_SIZE 16
#define TD_TRACE_IDS 128

/* `*id` is the trace ID in force before the frames and after them; 0 belongs to no unit. */

/* Adds up how many bytes each ID has. */
void td_frames_count(const u8 *frames, size_t count, u8 *id, u32 sizes[TD_TRACE_IDS]);
/* Copies out the bytes of one ID and returns how many there were. `out` is as large as `frames`. */
size_t td_frames_extract(const u8 *frames, size_t count, u8 *id, u8 wanted, u8 *out);

/* A frame of four sync words, by which Linux marks a break in a buffer. */
static inline bool td_frame_is_barrier(const u8 *frame)
{
    const u64 two_syncs = 0x7fffffff7fffffff;
    return td_load64(frame) == two_syncs && td_load64(frame + 8) == two_syncs;
}

#endif
