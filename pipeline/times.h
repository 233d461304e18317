/*
 * --time. A record passes if its timestamp is in the range, so the times that lines show select
 * those lines. A slice of a timeline begins and ends between timestamps, at the estimated time of a
 * call, a return or the like. Where a range begins at just such a moment of a thread, that thread
 * is shown from there, and only up to such a moment at the range's end. So a slice's bounds select
 * it exactly.
 */
#ifndef TD_TIMES_H
#define TD_TIMES_H

#include "pipeline/filter.h"
#include "pipeline/window.h"

/* The threads whose own range has begun. A zeroed set is empty. */
struct td_times {
    struct td_map threads;
};

/* Marks what --time hides, and splits batches for that. False if memory ran out. */
bool td_times_apply(struct td_times *times, const struct td_filter *filter,
                    struct td_window *window);
void td_times_deinit(struct td_times *times);

#endif
