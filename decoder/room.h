/*
 * A hot loop replays the edges that the table has linked, in place of the calls of flow.h. It
 * borrows room for records and stamps in a running flow, and gives it back where it stopped.
 */
#ifndef TD_ROOM_H
#define TD_ROOM_H

#include "decoder/flow.h"

#define TD_ROOM_SLACK 384

/* Where a column is being written. */
struct td_pen {
    struct td_stamp *last; /* NULL if the column is not wanted */
    const struct td_edge **record;
};

struct td_room {
    const struct td_edge **next;
    const struct td_edge **limit; /* TD_ROOM_SLACK more fit past this */
    u64 ticks;
    u64 until; /* the thread or its code may change at these ticks, so the loop must stay below */

    /* Private. */
    const struct td_edge **base;
    u64 ticks_before; /* those of the records before `time.record` */
    struct td_pen time, cycles;
};

/* The record at `record`, and those after it, have these ticks. */
TD_INLINE void td_room_time(struct td_room *room, const struct td_edge **record, u64 ticks)
{
    bool is_new = record != room->time.record;
    room->ticks_before = is_new ? room->ticks : room->ticks_before;
    room->ticks = ticks;
    room->time.record = record;
    if (room->time.last)
        *(room->time.last += is_new) = (struct td_stamp){ticks, (u64)(record - room->base)};
}

TD_INLINE void td_room_cycles(struct td_room *room, const struct td_edge **record, u64 cycles)
{
    struct td_pen *pen = &room->cycles;
    if (!pen->last)
        return;
    bool is_new = record != pen->record;
    cycles += is_new ? 0 : pen->last->value;
    *(pen->last += is_new) = (struct td_stamp){cycles, (u64)(record - room->base)};
    pen->record = record;
}

/* Also sets the table's view. `next` is NULL if memory ran out. */
struct td_room td_flow_lend(struct td_flow *flow);
/* With `waits`, a branch that was just taken goes back to waiting. */
void td_flow_take_back(struct td_flow *flow, const struct td_room *room,
                       const struct td_block *block, bool waits);

#endif
