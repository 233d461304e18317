/* Which part of a capture an output is of. */
#ifndef TD_FILTERS_H
#define TD_FILTERS_H

#include "base/vector.h"

/* Numbers or times, with both ends included. */
struct td_range {
    u64 first;
    u64 last;
};

typedef TD_VECTOR(struct td_range) td_ranges;

/* Parts of --time that are given as shares of the capture count in these. */
#define TD_WHOLE_SHARE 1000000000

/* An empty list lets everything pass. */
struct td_filters {
    td_ranges cpus, pids, tids, times, time_shares;
    td_strings comms, dsos, symbols, within, outside, events;
    bool kernel_only; /* these two are for edges */
    u64 cut_off;      /* 0: none */
};

#endif
