#include "sinks/common/pairs.h"

#include "base/sort.h"

static int by_addresses(const void *left, const void *right)
{
    const struct td_pair *a = left;
    const struct td_pair *b = right;
    return a->from != b->from ? td_compare(a->from, b->from) : td_compare(a->to, b->to);
}

void td_pairs_merge(struct td_pairs *pairs)
{
    if (!td_sort_by(&pairs->all, to) || !td_sort_by(&pairs->all, from))
        td_sort(&pairs->all, by_addresses);
    struct td_pair *all = pairs->all.items;
    size_t kept = 0;
    td_each (pair, &pairs->all) {
        if (kept && by_addresses(&all[kept - 1], pair) == 0)
            all[kept - 1].count += pair->count;
        else
            all[kept++] = *pair;
    }
    pairs->all.count = pairs->merged = kept;
}

bool td_pairs_add(struct td_pairs *pairs, u64 from, u64 to, u64 count)
{
    if (pairs->all.count > 2 * pairs->merged + (1 << 18))
        td_pairs_merge(pairs);
    return td_push(&pairs->all, (struct td_pair){from, to, count});
}
