/* Counts for pairs of addresses. A zeroed set is empty; free() its `all.items`. */
#ifndef TD_PAIRS_H
#define TD_PAIRS_H

#include "base/vector.h"

struct td_pair {
    u64 from;
    u64 to;
    u64 count;
};

struct td_pairs {
    TD_VECTOR(struct td_pair) all;
    size_t merged; /* how many there were when they were last sorted */
};

/* False if memory ran out. */
bool td_pairs_add(struct td_pairs *pairs, u64 from, u64 to, u64 count);
/* Leaves each pair once, with its total, in order of address. */
void td_pairs_merge(struct td_pairs *pairs);

#endif
