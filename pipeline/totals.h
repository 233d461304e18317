/* Adds records up for a sink that takes edge totals. Each edge keeps its own count. */
#ifndef TD_TOTALS_H
#define TD_TOTALS_H

#include "decoder/table.h"
#include "sinks/sink.h"

/* Set the sink, and zero the rest. It is for one thread. */
struct td_totals {
    struct td_sink *sink;
    TD_VECTOR(struct td_edge *) counted;
    TD_VECTOR(struct td_table *) tables; /* that those lie in */
};

/* `workers` is how many tables can be in use at once. */
td_error *td_totals_add(struct td_totals *totals, const struct td_batch *batch,
                        struct td_table *table, unsigned workers);
/* Hands the sink all that was counted. */
td_error *td_totals_flush(struct td_totals *totals);
void td_totals_deinit(struct td_totals *totals);

#endif
