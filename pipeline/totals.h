/* Adds records up for a sink that takes edge totals. Each worker counts in an array of its own. */
#ifndef TD_TOTALS_H
#define TD_TOTALS_H

#include "base/pool.h"
#include "sinks/sink.h"

/* A zeroed set is empty. */
struct td_totals {
    struct td_counter {
        TD_VECTOR(u64) counts; /* by the edges' numbers */
        TD_VECTOR(const struct td_edge *) counted;
        char apart[80]; /* from the next worker's cache line */
    } workers[TD_MAX_WORKERS];
};

/* All the edges have numbers below `limit`. False if memory ran out. */
bool td_totals_add(struct td_totals *totals, unsigned worker, const struct td_batch *batch,
                   size_t limit);
/* Hands the sink all that so many workers have counted. */
td_error *td_totals_flush(struct td_totals *totals, unsigned workers, size_t limit,
                          struct td_sink *sink);
void td_totals_deinit(struct td_totals *totals);

#endif
