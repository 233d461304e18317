#include "pipeline/pace.h"

enum {
    MAX_GROUP = 1 << 16, /* records with one timestamp; so many get no time, and the rest go on */
};

/*
 * Until a record has its estimate, `begin` is its timestamp, and `end` says if a gap is before it.
 */
static bool prepare(struct td_part *part, bool after_gap)
{
    if (!td_reserve(&part->estimates, part->output.records.count + 1))
        return false;
    struct td_estimate *estimate = part->estimates.items;
    td_each (batch, &part->output.batches) {
        after_gap |= batch->type == TD_BATCH_GAP;
        batch->estimates = estimate;
        u64 time = batch->context.time;
        for (size_t i = 0, stamp = 0; i < batch->count; i++, after_gap = false) {
            if (stamp < batch->ticks.count && batch->ticks.stamps[stamp].record == batch->first + i)
                time = td_batch_time(batch, batch->ticks.stamps[stamp++].value);
            *estimate++ = (struct td_estimate){time, after_gap};
        }
    }
    *estimate = (struct td_estimate){0, after_gap}; /* for the next part */
    part->estimates.count = part->output.records.count + 1;
    return true;
}

/* Records with one timestamp. */
struct group {
    u64 time;
    u64 begin, end;
    bool is_open; /* the trace runs on into the next */
    u64 records, runs, instructions;
};

/* Measures the group that begins at the part's first record without an estimate. */
static td_error *measure(struct td_lane *lane, struct td_part *part, struct group *group)
{
    bool is_running = false;
    for (size_t at = part->estimated; group->records < MAX_GROUP; at++) {
        while (at == part->output.records.count) {
            bool after_gap = part->estimates.items[at].end;
            td_error *error = part->next ? NULL : td_lane_next(lane, &part->next);
            if (error || !(part = part->next)) {
                group->end += group->time ? group->runs : 0;
                return error;
            }
            if (!part->estimates.count && !prepare(part, after_gap))
                return td_no_memory();
            at = 0;
        }
        const struct td_estimate *next = &part->estimates.items[at];
        const struct td_edge *edge = part->output.records.items[at];
        if (next->begin > group->time) {
            /* Trace that starts again had stopped, even if no record says so. */
            is_running &= edge->kind != TRACEDEC_KIND_TRACE_START;
            group->is_open = is_running && !next->end && group->time && group->instructions;
            u64 room = group->time ? next->begin - 1 - group->time : 0;
            group->end += group->is_open ? room : td_min(room, group->runs);
            break;
        }
        is_running = !(edge->flags & TD_EDGE_ENDS_TRACE) && edge->kind != TRACEDEC_KIND_RUN;
        group->records++;
        group->runs += edge->instructions > 0;
        group->instructions += edge->instructions;
    }
    return NULL;
}

static void share_out(struct td_part *part, struct group group)
{
    u64 length = group.instructions ? group.end - group.begin : 0;
    u64 least = group.end - group.time >= group.runs;
    u64 stamp = group.time - group.begin;
    u64 now = 0;
    for (u64 done = 0; group.records; group.records--) {
        while (part->estimated == part->output.records.count)
            part = part->next;
        u32 instructions = part->output.records.items[part->estimated]->instructions;
        u64 before = now;
        if (instructions && length) {
            done += instructions;
            group.runs--;
            u64 due = (u64)((double)done / (double)group.instructions * (double)length);
            due = td_max(due, td_max(now, stamp) + least);
            now = group.runs ? td_min(due, length - least * group.runs) : length;
        }
        part->estimates.items[part->estimated++] =
            (struct td_estimate){group.begin + before, group.begin + now};
    }
}

td_error *td_pace(struct td_lane *lane, struct td_part *part, struct td_pace *pace)
{
    if (!part->estimates.count && !prepare(part, false))
        return td_no_memory();
    while (part->estimated < part->output.records.count) {
        u64 time = td_max(pace->time, part->estimates.items[part->estimated].begin);
        struct group group = {time, pace->is_open ? pace->time - 1 : time, time};
        td_error *error = measure(lane, part, &group);
        if (error)
            return error;
        share_out(part, group);
        *pace = (struct td_pace){group.end + group.is_open, group.is_open};
    }
    return NULL;
}
