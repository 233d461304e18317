#include "pipeline/filter.h"

enum mark {
    UNWANTED = 1,
    IS_WITHIN = 2,  /* a function of --within */
    IS_OUTSIDE = 4, /* one of --outside */
};

/* For each of the last two marks: 1 + the index of the outermost frame that has it, or 0. */
struct marked_frames {
    size_t outermost[2];
};

static bool hides_by_dso(const struct td_filter *filter)
{
    return filter->lists->dsos.count && !filter->ignores_dsos;
}

static bool can_hide(const struct td_filter *filter)
{
    const struct td_filters *lists = filter->lists;
    return lists->times.count || lists->time_shares.count || filter->by_stack ||
           lists->cpus.count || lists->pids.count || lists->tids.count || lists->comms.count ||
           lists->symbols.count || hides_by_dso(filter);
}

td_error *td_filter_init(struct td_filter *filter, const struct td_capture *capture)
{
    const struct td_filters *lists = &capture->options->filters;
    bool by_time = lists->times.count || lists->time_shares.count;
    *filter = (struct td_filter){.lists = lists, .times = capture->times};
    td_stacks_init(&filter->stacks, capture, sizeof(struct marked_frames));
    filter->by_stack = lists->within.count || lists->outside.count;
    filter->active = can_hide(filter);
    if (by_time && (capture->chunks.count || capture->uses_samples) && !capture->times.last)
        return td_fail(TRACEDEC_ERROR_USAGE,
                       "%s: has no times, so --time cannot apply; record with timestamps",
                       capture->name);
    return NULL;
}

void td_filter_ignore_dsos(struct td_filter *filter)
{
    filter->ignores_dsos = true;
    filter->active = can_hide(filter);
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

u8 td_filter_marks(const struct td_filter *filter, const struct td_view *view, u64 address)
{
    const struct td_filters *lists = filter->lists;
    if (!hides_by_dso(filter) && !lists->symbols.count && !filter->by_stack)
        return 0;
    struct td_place place = td_view_place(view, address);
    const char *path = place.image ? place.image->name : NULL;
    const char *slash = path ? strrchr(path, '/') : NULL;
    bool wanted = is_named(&lists->symbols, place.symbol) &&
                  (filter->ignores_dsos || is_named(&lists->dsos, path) ||
                   (slash && is_named(&lists->dsos, slash + 1)));
    return (wanted ? 0 : UNWANTED) | (is_named(&lists->within, place.symbol) ? IS_WITHIN : 0) |
           (lists->outside.count && is_named(&lists->outside, place.symbol) ? IS_OUTSIDE : 0);
}

/* The marks of all the functions that wait on a stack. */
static u8 marks_of_frames(const struct td_filter *filter, struct td_stack *stack)
{
    size_t *outermost = ((struct marked_frames *)stack->user)->outermost;
    for (size_t i = 0; i < 2; i++)
        outermost[i] = outermost[i] > stack->kept ? 0 : outermost[i];
    for (; stack->kept < stack->frames.count; stack->kept++) {
        const struct td_frame *frame = &stack->frames.items[stack->kept];
        u8 marks = td_filter_marks(filter, frame->view, frame->site);
        for (size_t i = 0; i < 2; i++)
            if (!outermost[i] && (marks & IS_WITHIN << i))
                outermost[i] = stack->kept + 1;
    }
    return (outermost[0] ? IS_WITHIN : 0) | (outermost[1] ? IS_OUTSIDE : 0);
}

static bool hides(const struct td_filter *filter, struct td_stack *stack,
                  const struct td_edge *edge)
{
    if (!stack || (edge->marks & UNWANTED))
        return edge->marks & UNWANTED;
    u8 marks = edge->marks | marks_of_frames(filter, stack);
    return !(marks & IS_WITHIN) || (marks & IS_OUTSIDE);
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

/* "cycles" also names "cycles:u". */
static bool is_of_event(const td_strings *names, const char *event)
{
    td_each (name, names)
        if (event && td_has_prefix(event, *name) && strchr(":", event[strlen(*name)]))
            return true;
    return !names->count;
}

bool td_filter_shows_stack(const struct td_filter *filter, const struct td_call_stack *stack)
{
    if (!is_of_event(&filter->lists->events, stack->event) || !shows(filter, &stack->context))
        return false;
    size_t depth = td_call_stack_depth(stack);
    u8 marks = depth ? 0 : td_filter_marks(filter, NULL, 0);
    for (size_t i = 0; i < (filter->by_stack ? depth : td_min(depth, 1)); i++) {
        const struct td_chain_link *link = td_call_stack_link(stack, i);
        marks |= td_filter_marks(filter, link->view, td_link_site(link)) & (i ? ~UNWANTED : ~0);
    }
    return !(marks & (UNWANTED | IS_OUTSIDE)) && (!filter->by_stack || (marks & IS_WITHIN));
}

bool td_filter_split(struct td_filter *filter, struct td_batch *rest, struct td_batch *first)
{
    struct td_stack *stack = filter->by_stack ? td_stacks_begin(&filter->stacks, rest) : NULL;
    if (filter->by_stack && !stack)
        return false;
    bool shown = shows(filter, &rest->context);
    *first = *rest;
    first->hidden = !shown || (rest->count && hides(filter, stack, rest->records[0]));
    if (rest->type == TD_BATCH_EVENT) {
        u8 marks = td_filter_marks(filter, rest->event.view, rest->event.address);
        first->hidden |= hides(filter, stack, &(struct td_edge){.marks = marks});
    }
    for (first->count = 0; rest->count; first->count++, rest->count--, rest->records++) {
        if (shown && hides(filter, stack, *rest->records) != first->hidden)
            break;
        if (stack)
            td_stack_step(stack, *rest->records);
    }
    return true;
}

void td_filter_rewind(struct td_filter *filter)
{
    const struct td_capture *capture = filter->stacks.capture;
    if (!filter->by_stack)
        return;
    td_stacks_deinit(&filter->stacks);
    td_stacks_init(&filter->stacks, capture, sizeof(struct marked_frames));
}

void td_filter_deinit(struct td_filter *filter)
{
    td_stacks_deinit(&filter->stacks);
}
