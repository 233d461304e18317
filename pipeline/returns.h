/*
 * Each thread's open exceptions, which decide whether an Arm exception return is a sysret. A thread
 * moves between CPUs, so only the merged stream can tell.
 */
#ifndef TD_RETURNS_H
#define TD_RETURNS_H

#include "base/arena.h"
#include "base/map.h"
#include "stream/stream.h"

/* Zeroed at the start. */
struct td_returns {
    struct td_map threads;
    struct td_map cpus; /* the thread that each had last */
    struct td_arena arena;
    bool is_partial;   /* some CPU's trace is cut short, and has ended */
    bool lacks_levels; /* so level 0 does not show that no exception is open */
};

/* Takes each batch in order, and may change the record of a return. False if memory ran out. */
bool td_returns_track(struct td_returns *returns, struct td_batch *batch);
bool td_returns_copy(struct td_returns *to, const struct td_returns *from);
void td_returns_deinit(struct td_returns *returns);

#endif
