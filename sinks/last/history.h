/*
 * The latest records of a CPU or thread, with loops folded as they come, so that none is too long.
 */
#ifndef TD_HISTORY_H
#define TD_HISTORY_H

#include "base/vector.h"
#include "stream/stream.h"

/* Longer loops are not folded. An inner loop counts as its body and one more. */
#define TD_MAX_LOOP_BODY 64

enum td_moment_type {
    TD_MOMENT_BRANCH,
    TD_MOMENT_GAP,
    TD_MOMENT_LOOP, /* the `body` moments before it ran `turns` times in all */
};

struct td_moment {
    u64 from; /* of a gap: its address, or 0 */
    u64 to;
    const struct td_view *from_view;
    const struct td_view *to_view;
    const char *name; /* the kind of branch, or the reason for the gap */
    u64 time;         /* when it last happened */
    u64 turns;
    u32 body;
    u16 cause;
    u8 type;
};

/* A zeroed history is empty. */
struct td_history {
    TD_VECTOR(struct td_moment) moments;
    TD_VECTOR(u64) hashes; /* of each moment, but for its time and turns */
    bool was_trimmed;
};

/* Adds a branch or gap, and keeps at least the last `wanted` of those. False without memory. */
bool td_history_add(struct td_history *history, const struct td_moment *moment, size_t wanted);
/* The index from which on the history has `wanted` branches, or a few more to keep a loop whole. */
size_t td_history_tail(const struct td_history *history, size_t wanted);
/* Whether so much comes before that index that still earlier records would not change the rest. */
bool td_history_is_ample(const struct td_history *history, size_t wanted);
/* Leaves it empty. */
void td_history_deinit(struct td_history *history);

#endif
