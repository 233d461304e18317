#include "pipeline/filter.h"

td_error *td_filter_init(struct td_filter *filter, const struct td_capture *capture)
{
    const struct td_filters *lists = &capture->options->filters;
    bool by_time = lists->times.count || lists->time_shares.count;
    *filter = (struct td_filter){.lists = lists, .times = capture->times};
    filter->active = by_time || lists->cpus.count || lists->pids.count || lists->tids.count ||
                     lists->comms.count || lists->dsos.count || lists->symbols.count;
    if (by_time && capture->chunks.count && !capture->times.last)
        return td_fail(TRACEDEC_ERROR_USAGE,
                       "%s: has no times, so --time cannot apply; record with timestamps",
                       capture->name);
    return NULL;
}

static bool in_ranges(const td_ranges *ranges, u64 value)
{
    td_each (range, ranges)
        if (value >= range->first && value <= range->last)
            return true;
    return false;
}

static bool passes(const td_ranges *ranges, i32 value)
{
    return !ranges->count || (value >= 0 && in_ranges(ranges, (u64)value));
}

bool td_filter_shows_cpu(const struct td_filter *filter, i32 cpu)
{
    return passes(&filter->lists->cpus, cpu);
}

static bool is_named(const td_strings *names, const char *name)
{
    td_each (wanted, names)
        if (name && strcmp(*wanted, name) == 0)
            return true;
    return !names->count;
}

bool td_filter_hides(const struct td_filter *filter, const struct td_edge *edge)
{
    const struct td_filters *lists = filter->lists;
    if (!lists->dsos.count && !lists->symbols.count)
        return false;
    struct td_place place = td_view_place(edge->from_view, edge->from);
    const char *path = place.image ? place.image->name : NULL;
    const char *slash = path ? strrchr(path, '/') : NULL;
    return !is_named(&lists->symbols, place.symbol) ||
           !(is_named(&lists->dsos, path) || (slash && is_named(&lists->dsos, slash + 1)));
}

static bool is_in_time(const struct td_filter *filter, u64 time)
{
    const struct td_filters *lists = filter->lists;
    const struct td_range *all = &filter->times;
    if (!lists->time_shares.count)
        return !lists->times.count || in_ranges(&lists->times, time);
    /* Trace may begin a little before the first record with a time, and end after the last. */
    u64 into = td_min(td_max(time, all->first), all->last) - all->first;
    u64 share = (u64)((double)into / (double)(all->last - all->first + 1) * TD_WHOLE_SHARE);
    td_each (range, &lists->time_shares)
        if (share >= range->first && share < range->last)
            return true;
    return in_ranges(&lists->times, time);
}

static bool shows(const struct td_filter *filter, const struct td_context *context)
{
    const struct td_filters *lists = filter->lists;
    return passes(&lists->cpus, context->cpu) && passes(&lists->pids, context->pid) &&
           passes(&lists->tids, context->tid) && is_named(&lists->comms, context->comm) &&
           is_in_time(filter, context->time);
}

bool td_filter_split(struct td_filter *filter, struct td_batch *rest, struct td_batch *first)
{
    *first = *rest;
    first->hidden = !shows(filter, &rest->context);
    if (!first->hidden && rest->count) {
        first->hidden = rest->records[0]->hidden;
        first->count = 1;
        while (first->count < rest->count && rest->records[first->count]->hidden == first->hidden)
            first->count++;
    }
    if (first->count)
        rest->records += first->count;
    rest->count -= first->count;
    return true;
}
