#include "sinks/last/callers.h"

#include <stdio.h>

#include "base/json.h"
#include "sinks/common/places.h"

static const struct {
    const char *name;
    const char *reason;
} verdicts[] = {
    [TD_JOIN_NO_THREAD] = {"no-thread", "it has no stack of this thread"},
    [TD_JOIN_TOO_EARLY] = {"too-early",
                           "its stacks are from before the trace's last call or return"},
    [TD_JOIN_DIFFERENT] = {"different", "its frames differ from the trace's, so it is of another "
                                        "run or another moment"},
    [TD_JOIN_TOO_SHORT] = {"too-short", "its stack ends before the trace's does"},
    [TD_JOIN_AMBIGUOUS] = {"ambiguous", "the trace's frames fit it in more than one place"},
    [TD_JOIN_ELSEWHERE] = {"later"},
    [TD_JOIN_EXACT] = {"exact"},
};

static bool is_named(const struct td_stack *stack)
{
    return !stack->all->capture->is_bare && stack->context.tid > 0;
}

static bool judge(struct td_callers *callers, const struct td_stack *stack, bool is_alone,
                  const struct td_capture *source, const struct td_call_stack *sample,
                  struct td_join *join)
{
    const struct td_capture *traced = stack->all->capture;
    const struct td_context *context = &sample->context;
    /* In a PID namespace, a core and perf know one thread by two numbers. */
    bool is_same = is_named(stack) && context->tid == stack->context.tid;
    if (!is_same && is_named(stack) && !(is_alone && source->is_final && source->samples == 1))
        return true;

    bool is_timed = traced->has_time && !traced->machine.coarse_time && stack->context.time &&
                    source->has_time && context->time;
    if (is_timed && context->time < callers->settled) {
        join->verdict = TD_JOIN_TOO_EARLY;
        return true;
    }
    /* A later sample may find the same inner frames under other callers. */
    if (is_timed && is_same && context->time > stack->context.time)
        callers->finished = source;
    if (!td_join(stack, sample, is_timed && context->time <= stack->context.time, join))
        return false;
    bool is_tied = is_timed ? is_same : source->is_final && (is_same || !is_named(stack));
    if (join->verdict == TD_JOIN_ELSEWHERE && !is_tied)
        join->verdict = TD_JOIN_DIFFERENT;
    return true;
}

static bool same_callers(const struct td_callers *callers, const struct td_call_stack *sample,
                         size_t first)
{
    size_t count = td_call_stack_depth(sample) - first;
    if (count != td_call_stack_depth(&callers->sample) - callers->join.first)
        return false;
    for (size_t i = 0; i < count; i++)
        if (td_call_stack_link(sample, first + i)->address !=
            td_call_stack_link(&callers->sample, callers->join.first + i)->address)
            return false;
    return true;
}

bool td_callers_offer(struct td_callers *callers, const struct td_stack *stack, bool is_alone,
                      const struct td_capture *source, const struct td_call_stack *sample)
{
    struct td_join join = {TD_JOIN_NO_THREAD};
    if (callers->finished == source)
        return true;
    if (!judge(callers, stack, is_alone, source, sample, &join))
        return false;
    if (callers->source == source && td_callers_joined(callers) &&
        join.verdict == callers->join.verdict && !same_callers(callers, sample, join.first)) {
        /* Two threads, or two moments, fit equally well. */
        callers->join.verdict = TD_JOIN_AMBIGUOUS;
        callers->finished = join.verdict == TD_JOIN_EXACT ? source : callers->finished;
        callers->needs_exact = true;
        return true;
    }
    if ((callers->source && join.verdict <= callers->join.verdict) ||
        (callers->needs_exact && join.verdict != TD_JOIN_EXACT))
        return true;
    callers->source = source;
    callers->join = join;
    return !td_callers_joined(callers) || td_call_stack_copy(&callers->sample, sample);
}

void td_callers_deinit(struct td_callers *callers)
{
    td_call_stack_deinit(&callers->sample);
}

static const char *origin(const struct td_callers *callers)
{
    return callers->source->is_final ? "core" : "sample";
}

/* A thread that ran on may have left the trace's frames, and come back by another way. */
static bool are_inferred(const struct td_callers *callers)
{
    return callers->join.verdict != TD_JOIN_EXACT;
}

void td_put_callers(struct td_buffer *out, const struct td_callers *callers, size_t *number)
{
    const struct td_call_stack *sample = &callers->sample;
    if (!callers->source)
        return;
    if (!td_callers_joined(callers)) {
        td_put(out, "      -- no callers are taken from ");
        td_put_name(out, callers->source->name);
        td_printf(out, ": %s --\n", verdicts[callers->join.verdict].reason);
        return;
    }
    size_t depth = td_call_stack_depth(sample);
    td_printf(out, "      -- %s from before the trace, in thread %d of ",
              callers->join.first < depth ? "callers" : "no callers", sample->context.tid);
    td_put_name(out, callers->source->name);
    td_put(out, callers->join.verdict == TD_JOIN_EXACT ? " --\n"
                                                       : ", which ran on after the trace --\n");
    char mark[32];
    snprintf(mark, sizeof(mark), " (%s)%s", origin(callers),
             are_inferred(callers) ? " (inferred)" : "");
    for (size_t i = callers->join.first; i < depth; i++)
        td_put_link_frame(out, td_call_stack_link(sample, i), mark, number);
    if (td_call_stack_truncated(sample) || sample->end != TRACEDEC_WALK_COMPLETED)
        td_printf(out, "      -- outer frames are missing: %s --\n",
                  td_call_stack_truncated(sample) ? "truncated" : td_call_stack_end_name(sample));
}

void td_put_callers_json(struct td_buffer *out, const struct td_callers *callers)
{
    if (!td_callers_joined(callers))
        return;
    for (size_t i = callers->join.first; i < td_call_stack_depth(&callers->sample); i++) {
        td_json_object(out, NULL);
        td_put_link_json(out, td_call_stack_link(&callers->sample, i));
        td_json_string(out, "origin", origin(callers));
        td_json_flag(out, "inferred", are_inferred(callers));
        td_json_end_object(out);
    }
}

void td_put_join_json(struct td_buffer *out, const struct td_callers *callers)
{
    if (!callers->source)
        return;
    td_json_object(out, "callers");
    td_json_string(out, "origin", origin(callers));
    td_json_string(out, "input", callers->source->name);
    td_json_string(out, "match", verdicts[callers->join.verdict].name);
    if (td_callers_joined(callers)) {
        td_json_signed(out, "tid", callers->sample.context.tid);
        td_json_string(out, "end", td_call_stack_end_name(&callers->sample));
    }
    td_json_end_object(out);
}
