/*
 * Side arrays: what one reader of the stream keeps for each edge. Edges are constant and shared, so
 * each reader has an array of its own, indexed by the edge's number. Any thread may fill a slot.
 * The memory is the code cache's, so the array is cleared whenever that is.
 */
#ifndef TD_SIDE_H
#define TD_SIDE_H

#include "base/arena.h"
#include "stream/stream.h"

enum {
    TD_SIDE_PAGE = 1 << 12,
    TD_FEW_EDGES = 1 << 15, /* with more, what is kept for them outgrows the processor's cache */
    TD_MAX_EDGES = TD_SIDE_PAGE * TD_SIDE_PAGE,
};

struct td_side {
    struct td_arena *memory;
    atomic_bool failed; /* memory ran out */
    _Atomic u64 *_Atomic pages[TD_SIDE_PAGE];
};

/* Empties it. `memory` must have a lock. */
void td_side_reset(struct td_side *side, struct td_arena *memory);

/* 0 if the slot has not been set. */
TD_INLINE u64 td_side_get(const struct td_side *side, const struct td_edge *edge)
{
    const _Atomic u64 *page =
        atomic_load_explicit(&side->pages[edge->number / TD_SIDE_PAGE], memory_order_acquire);
    return td_likely(page)
               ? atomic_load_explicit(&page[edge->number % TD_SIDE_PAGE], memory_order_acquire)
               : 0;
}

/* Returns the value. */
u64 td_side_set(struct td_side *side, const struct td_edge *edge, u64 value);

/* TD_ARENA_SLACK bytes past its end may be read. */
struct td_text {
    u32 size;
    char bytes[];
};

/* One thread's way to a side array of texts, each of which is made when it is first needed. */
struct td_texts {
    struct td_side *side;
    void (*describe)(const void *arg, const struct td_edge *edge, struct td_buffer *text);
    const void *arg;
    struct td_arena memory;
    struct td_buffer scratch;
};

/* If memory runs out, the text is empty and the side array has failed. */
const struct td_text *td_texts_make(struct td_texts *texts, const struct td_edge *edge);

TD_INLINE const struct td_text *td_text_of(struct td_texts *texts, const struct td_edge *edge)
{
    uintptr_t known = (uintptr_t)td_side_get(texts->side, edge);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the slot holds a pointer
    return td_likely(known) ? (const struct td_text *)known : td_texts_make(texts, edge);
}

#endif
