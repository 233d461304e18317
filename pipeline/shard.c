#include "pipeline/shard.h"

enum {
    SYNCS_TO_SETTLE = 2,
};

/* A leg, among those of all tracks. */
struct entry {
    u64 order;
    const struct td_leg *leg;
    size_t track;
};

static int by_order(const void *left, const void *right)
{
    const struct entry *a = left;
    const struct entry *b = right;
    return a->order != b->order ? td_compare(a->order, b->order)
                                : td_compare(a->leg->position, b->leg->position);
}

static u64 track_size(const struct td_track *track)
{
    return td_last(&track->legs)->position + td_last(&track->legs)->bytes;
}

/*
 * Finds both cuts. Without timestamps the merge's order is that of the chunks, and they fall at
 * equal shares of all the trace. With them, only cuts in one track are sure to come in order.
 */
static td_error *find_cuts(struct td_shard *shard, const struct td_plan *plan,
                           const struct td_capture *capture)
{
    size_t largest = 0;
    for (size_t i = 0; i < plan->tracks.count; i++)
        if (track_size(plan->tracks.items[i]) > track_size(plan->tracks.items[largest]))
            largest = i;
    TD_VECTOR(struct entry) entries = {0};
    u64 total = 0;
    for (size_t i = 0; i < plan->tracks.count; i++) {
        if (i != largest && (capture->has_ticks || capture->is_bare))
            continue;
        total += track_size(plan->tracks.items[i]);
        td_each (leg, &plan->tracks.items[i]->legs) {
            if (!td_push(&entries, (struct entry){(u64)leg->chunk << 32 | i, leg, i})) {
                free(entries.items);
                return td_no_memory();
            }
        }
    }
    td_sort(&entries, by_order);
    const struct td_decode_options *options = capture->options;
    for (unsigned side = 0; side < 2; side++) {
        u64 number = options->shard - 1 + side;
        u64 left =
            total / options->shards * number + total % options->shards * number / options->shards;
        shard->cuts[side].track = SIZE_MAX;
        for (size_t i = 0; i < entries.count && number % options->shards; i++) {
            const struct td_leg *leg = entries.items[i].leg;
            if (left < leg->bytes) {
                shard->cuts[side] =
                    (struct td_shard_cut){entries.items[i].track, leg->position + left, leg->chunk};
                break;
            }
            left -= leg->bytes;
        }
    }
    free(entries.items);
    return NULL;
}

/* Whether the output can depend on more of the past than a sync point restates. */
static bool needs_history(const struct td_capture *capture, const struct td_sink_type *sink)
{
    const struct td_filters *filters = capture->filters;
    if (sink->tracks_stacks || filters->within.count || filters->outside.count)
        return true;
    /* Only a thread's open exceptions tell sysret from iret on Arm. */
    bool is_user_only = strchr(capture->modifiers, 'u') && !strchr(capture->modifiers, 'k');
    bool has_returns = td_traits(capture->units.items->protocol)->is_coresight && !is_user_only;
    return !sink->put_total && (has_returns || capture->machine.switch_address);
}

/* The last leg that was written before the cut's, or else the first. */
static size_t leg_before(const struct td_track *track, bool has_cut, const struct td_shard_cut *cut,
                         u64 offset)
{
    size_t count = 0;
    for (const struct td_leg *leg = track->legs.items; count < track->legs.count; leg++, count++)
        if (has_cut
                ? leg->position + leg->bytes > cut->position
                : leg->chunk > cut->chunk || (leg->chunk == cut->chunk && leg->offset >= offset))
            break;
    return count - (count > 0);
}

td_error *td_shard_init(struct td_shard *shard, const struct td_plan *plan,
                        const struct td_capture *capture, const struct td_sink_type *sink)
{
    *shard = (struct td_shard){0};
    if (!capture->options->shards || !plan->tracks.count)
        return NULL;
    shard->track_count = plan->tracks.count;
    shard->tracks = calloc(shard->track_count, sizeof(*shard->tracks));
    td_error *error = shard->tracks ? find_cuts(shard, plan, capture) : td_no_memory();
    const struct td_shard_cut *cut = &shard->cuts[0];
    if (error || cut->track == SIZE_MAX)
        return error;
    shard->phase = TD_SHARD_BEFORE;
    if (needs_history(capture, sink))
        return NULL;
    const struct td_track *cut_track = plan->tracks.items[cut->track];
    u64 offset = cut_track->legs.items[leg_before(cut_track, true, cut, 0)].offset;
    for (size_t i = 0; i < shard->track_count; i++)
        shard->tracks[i].first_leg =
            leg_before(plan->tracks.items[i], i == cut->track, cut, offset);
    return NULL;
}

void td_shard_deinit(struct td_shard *shard)
{
    free(shard->tracks);
}

bool td_shard_rewind(struct td_shard *shard)
{
    if (shard->phase != TD_SHARD_TOO_LATE)
        return false;
    for (struct td_shard_track *track = shard->tracks; track < shard->tracks + shard->track_count;
         track++) {
        size_t step = track->is_settled ? 0 : 2 * track->step + 1;
        *track = (struct td_shard_track){track->first_leg - td_min(step, track->first_leg), step};
    }
    shard->phase = TD_SHARD_BEFORE;
    return true;
}

void td_shard_synced(struct td_shard *shard, size_t track, u64 position)
{
    shard->tracks[track].synced_at = position;
    shard->tracks[track].syncs += shard->tracks[track].syncs < SYNCS_TO_SETTLE;
}

static bool reaches(const struct td_shard *shard, unsigned side, size_t track,
                    const struct td_batch *batch)
{
    const struct td_shard_cut *cut = &shard->cuts[side];
    return track == cut->track && (!batch || batch->context.chunk > cut->chunk ||
                                   shard->tracks[track].synced_at > cut->position);
}

void td_shard_step(struct td_shard *shard, size_t track, const struct td_batch *batch)
{
    struct td_shard_track *state = &shard->tracks[track];
    if (shard->phase == TD_SHARD_BEFORE && !reaches(shard, 0, track, batch)) {
        state->is_settled |= batch && batch->count && state->syncs == SYNCS_TO_SETTLE;
    } else if (shard->phase == TD_SHARD_BEFORE) {
        shard->phase = TD_SHARD_INSIDE;
        for (size_t i = 0; i < shard->track_count; i++)
            if (!shard->tracks[i].is_settled && shard->tracks[i].first_leg)
                shard->phase = TD_SHARD_TOO_LATE;
    }
    if (shard->phase <= TD_SHARD_BEFORE && reaches(shard, 1, track, batch))
        shard->phase = TD_SHARD_AFTER;
}
