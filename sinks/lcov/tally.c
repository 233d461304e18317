#include "sinks/lcov/tally.h"

bool td_tally_add_run(struct td_tally *tally, u64 start, u64 end, u64 count)
{
    return start >= end || (td_pairs_add(&tally->levels, start, 0, count) &&
                            td_pairs_add(&tally->levels, end, 0, -count));
}

void td_tally_seal(struct td_tally *tally)
{
    td_pairs_merge(&tally->levels);
    td_pairs_merge(&tally->branches);
    u64 sum = 0;
    td_each (level, &tally->levels.all)
        level->count = sum += level->count;
}

void td_tally_deinit(struct td_tally *tally)
{
    free(tally->levels.all.items);
    free(tally->branches.all.items);
}

u64 td_tally_runs(const struct td_tally *tally, u64 address)
{
    size_t rank = td_rank(&tally->levels.all, address);
    return rank ? tally->levels.all.items[rank - 1].count : 0;
}

struct td_ways td_tally_ways(const struct td_tally *tally, u64 address)
{
    struct td_ways ways = {0};
    const struct td_pair *all = tally->branches.all.items;
    for (size_t i = td_rank(&tally->branches.all, address); i-- && all[i].from == address;)
        ways = (struct td_ways){&all[i], ways.count + 1, ways.total + all[i].count};
    return ways;
}
