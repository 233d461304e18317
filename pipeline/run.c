#include "pipeline/run.h"

#include <sched.h>

#include "pipeline/filter.h"
#include "pipeline/lane.h"
#include "pipeline/printer.h"
#include "pipeline/returns.h"
#include "pipeline/shard.h"
#include "pipeline/totals.h"

enum {
    PIECE_SIZE = 32 << 10,
    SMALL_PIECE_SIZE = 8 << 10, /* with many lanes, each of which holds a piece or two */
    MANY_LANES = 16,
    PIECES_IN_A_LEG = 8, /* with --shard, which takes tracks up at legs */
    MAX_DEFAULT_WORKERS = 16,
    TABLE_BUDGET = 128 << 20,
    MIN_TABLE_BUDGET = 48 << 20,
};

/* A lane, and the batch of it that is next. */
struct cursor {
    struct td_lane lane;
    struct td_part *part;
    struct td_batch *batch;
    u64 ticks; /* those of its latest batch that had any */
    struct td_loss *open_gap;
    u64 gap_position;
};

struct td_decoding {
    const struct td_run_setup *setup;
    struct td_capture *capture;
    struct td_parts parts;
    struct td_filter filter;
    struct td_totals totals;
};

struct run {
    const struct td_run_setup *setup;
    struct td_capture *capture;
    struct td_decoding *kept;
    struct td_plan plan;
    struct td_shard shard;
    struct td_pool pool;
    struct td_printer printer;
    struct td_returns returns;
    struct cursor *cursors;
    struct cursor **heap;
    size_t heap_size;
    bool has_hidden, has_shown; /* any record */
    u64 done;
    u64 time;
};

static unsigned count_workers(unsigned jobs, u64 trace_bytes, size_t piece_size)
{
    cpu_set_t cpus;
    u64 wanted = jobs;
    if (!wanted)
        wanted =
            sched_getaffinity(0, sizeof(cpus), &cpus) == 0 ? (u64)CPU_COUNT(&cpus) : UINT64_MAX;
    if (!jobs)
        wanted = td_min(wanted, MAX_DEFAULT_WORKERS);
    return (unsigned)td_min(wanted, 1 + trace_bytes / piece_size);
}

/* The tests make pieces tiny, to put a seam at every sync point. */
static size_t choose_piece_size(size_t tracks)
{
    const char *setting = getenv("TRACEDEC_PIECE_BYTES");
    if (setting)
        return td_min(td_max(strtoul(setting, NULL, 0), 16), 1 << 24);
    return tracks > MANY_LANES ? SMALL_PIECE_SIZE : PIECE_SIZE;
}

static td_error *open_lanes(struct run *run, size_t piece_size)
{
    size_t count = run->plan.tracks.count;
    run->cursors = calloc(count + 1, sizeof(*run->cursors));
    run->heap = calloc(count + 1, sizeof(struct cursor *));
    if (!run->cursors || !run->heap)
        return td_no_memory();
    for (size_t i = 0; i < count; i++) {
        struct td_lane *lane = &run->cursors[i].lane;
        const struct td_track *track = run->plan.tracks.items[i];
        td_error *error = td_engine_choose(&run->capture->units.items[track->unit],
                                           run->capture->options->engine, &lane->engine);
        if (error)
            return error;
        bool parallel = run->pool.size > 1 && lane->engine->find_sync;
        lane->pool = &run->pool;
        lane->parts = &run->kept->parts;
        lane->cutter =
            (struct td_cutter){.capture = run->capture, .track = track, .piece_size = piece_size};
        lane->cutter.find_sync = parallel ? lane->engine->find_sync : NULL;
        lane->cutter.sync_reach = lane->engine->sync_reach;
        if (run->shard.tracks && !td_cutter_seek(&lane->cutter, run->shard.tracks[i].first_leg))
            return td_no_memory();
        lane->depth = parallel ? 2 + 2 * run->pool.size / td_min(count, MANY_LANES) : 1;
    }
    return NULL;
}

/* By time, and without one in the order in which the chunks were written. */
static bool precedes(const struct cursor *a, const struct cursor *b)
{
    if (a->ticks != b->ticks)
        return a->ticks < b->ticks;
    if (a->batch->context.chunk != b->batch->context.chunk)
        return a->batch->context.chunk < b->batch->context.chunk;
    return a < b;
}

static void sift_down(struct run *run, size_t at)
{
    struct cursor **heap = run->heap;
    for (size_t child; (child = 2 * at + 1) < run->heap_size; at = child) {
        child += child + 1 < run->heap_size && precedes(heap[child + 1], heap[child]);
        if (!precedes(heap[child], heap[at]))
            break;
        struct cursor *lower = heap[at];
        heap[at] = heap[child];
        heap[child] = lower;
    }
}

static td_error *next_part(struct run *run, struct cursor *cursor)
{
    const struct td_run_setup *setup = run->setup;
    td_part_release(cursor->part);
    run->done -= cursor->lane.done;
    td_error *error = td_lane_next(&cursor->lane, &cursor->part);
    run->done += cursor->lane.done;
    cursor->batch = cursor->part ? cursor->part->output.batches.items : NULL;
    if (!error && setup->progress &&
        setup->progress(setup->progress_arg, run->done, run->plan.trace_bytes))
        return td_fail(TRACEDEC_ERROR_STOPPED, "stopped before the end");
    return error;
}

/* Leaves the cursor's batch NULL at the end of its lane. */
static td_error *advance(struct run *run, struct cursor *cursor)
{
    td_error *error = NULL;
    for (;;) {
        if (cursor->part && cursor->batch != td_last(&cursor->part->output.batches))
            cursor->batch++;
        else
            error = next_part(run, cursor);
        if (error || !cursor->batch || td_likely(cursor->batch->type != TD_BATCH_SYNC))
            break;
        td_shard_synced(&run->shard, (size_t)(cursor - run->cursors), cursor->batch->position);
    }
    if (!error && !cursor->batch && run->shard.tracks)
        td_shard_step(&run->shard, (size_t)(cursor - run->cursors), NULL);
    if (cursor->batch && cursor->batch->context.ticks)
        cursor->ticks = cursor->batch->context.ticks;
    return error;
}

static bool account(struct td_report *report, struct cursor *cursor, bool is_shown)
{
    const struct td_batch *batch = cursor->batch;
    for (u32 i = 0; i < batch->count && !report->decoded; i++)
        report->decoded = batch->records[i]->instructions;
    if (!is_shown)
        return true;
    if (batch->type == TD_BATCH_SPIN)
        return td_report_add(report, batch);
    if (batch->type != TD_BATCH_GAP && batch->type != TD_BATCH_RESUME)
        return true;
    if (cursor->open_gap)
        td_report_add_bytes(report, cursor->open_gap,
                            batch->position - td_min(cursor->gap_position, batch->position));
    cursor->open_gap = batch->type == TD_BATCH_GAP ? td_report_add(report, batch) : NULL;
    cursor->gap_position = batch->position;
    return cursor->open_gap || batch->type == TD_BATCH_RESUME;
}

static td_error *hand_to_sink(struct run *run, struct td_batch *batch, struct td_part *part)
{
    const struct td_run_setup *setup = run->setup;
    struct td_sink *sink = setup->sink;
    if (run->shard.phase == TD_SHARD_INSIDE) {
        run->has_hidden |= batch->count && batch->hidden;
        run->has_shown |= batch->count && !batch->hidden;
    } else {
        batch->hidden = true;
    }
    if (batch->hidden && !sink->type->tracks_stacks)
        return NULL;
    if (sink->type->put_total)
        return td_totals_add(&run->kept->totals, batch, part->table, run->pool.size);
    if (sink->type->render)
        return td_batch_has_branches(batch) || sink->type->renders_all
                   ? td_printer_add(&run->printer, batch, part)
                   : NULL;
    struct td_batch slice = *batch;
    for (u32 left = batch->count;; slice.records += slice.count) {
        slice.count = td_min(left, sink->type->most_records ?: left);
        td_error *error = sink->type->consume(sink, &slice, setup->text);
        if (!error)
            error = sink->drain(sink, setup->text);
        left -= slice.count;
        if (error || !left)
            return error;
    }
}

static td_error *deliver(struct run *run, struct cursor *cursor)
{
    const struct td_run_setup *setup = run->setup;
    struct td_batch *batch = cursor->batch;
    if (!account(setup->report, cursor, run->shard.phase == TD_SHARD_INSIDE) ||
        !td_returns_track(&run->returns, batch))
        return td_no_memory();
    /* A time that only says by when a chunk was written stays true when it is raised. */
    if (run->capture->machine.coarse_time && batch->count)
        batch->context.time = run->time = td_max(run->time, batch->context.time);

    if (!run->kept->filter.active)
        return hand_to_sink(run, batch, cursor->part);
    td_error *error;
    struct td_batch rest = *batch;
    do {
        struct td_batch first;
        error = td_filter_split(&run->kept->filter, &rest, &first)
                    ? hand_to_sink(run, &first, cursor->part)
                    : td_no_memory();
    } while (rest.count && !error);
    return error;
}

static td_error *merge(struct run *run)
{
    td_error *error = NULL;
    for (size_t i = 0; i < run->plan.tracks.count && !error; i++) {
        error = advance(run, &run->cursors[i]);
        if (run->cursors[i].batch)
            run->heap[run->heap_size++] = &run->cursors[i];
    }
    for (size_t i = run->heap_size / 2; i--;)
        sift_down(run, i);
    while (run->heap_size && !error) {
        struct cursor *cursor = run->heap[0];
        if (run->shard.tracks)
            td_shard_step(&run->shard, (size_t)(cursor - run->cursors), cursor->batch);
        if (run->shard.phase >= TD_SHARD_AFTER)
            break;
        u32 chunk = cursor->batch->context.chunk;
        if ((error = deliver(run, cursor)) || (error = advance(run, cursor)))
            break;
        if (!cursor->batch) {
            run->returns.is_partial |= run->capture->chunks.items[chunk].flags & TD_CHUNK_CUT;
            run->heap[0] = run->heap[--run->heap_size];
        }
        sift_down(run, 0);
    }
    /* What was decoded before an error is still delivered. */
    td_error *flushing = td_printer_flush(&run->printer);
    if (error)
        tracedec_error_destroy(flushing);
    return error ? error : flushing;
}

static u8 describe(void *arg, const struct td_edge *edge, struct td_buffer *text)
{
    struct td_decoding *decoding = arg;
    const struct td_sink *sink = decoding->setup->sink;
    if (sink->type->describe)
        sink->type->describe(sink, edge, text);
    return td_filter_marks(&decoding->filter, edge->from_view, edge->from);
}

static td_error *decode(struct run *run)
{
    const struct td_run_setup *setup = run->setup;
    size_t piece_size = choose_piece_size(run->plan.tracks.count);
    td_pool_init(&run->pool, count_workers(setup->jobs ?: run->capture->options->jobs,
                                           run->plan.trace_bytes, piece_size));
    run->kept->parts.table_budget = td_max(TABLE_BUDGET / run->pool.size, MIN_TABLE_BUDGET);
    td_error *error = td_printer_init(&run->printer, &run->pool, setup->sink, setup->fd);
    if (!error)
        error = open_lanes(run, piece_size);
    if (!error)
        error = merge(run);
    if (!error)
        error = td_totals_flush(&run->kept->totals);

    td_pool_deinit(&run->pool);
    td_printer_deinit(&run->printer);
    for (size_t i = 0; run->cursors && i < run->plan.tracks.count; i++) {
        td_part_release(run->cursors[i].part);
        td_lane_deinit(&run->cursors[i].lane);
    }
    td_returns_deinit(&run->returns);
    free(run->cursors);
    free(run->heap);
    *run = (struct run){setup,
                        run->capture,
                        run->kept,
                        run->plan,
                        run->shard,
                        .has_hidden = run->has_hidden,
                        .has_shown = run->has_shown};
    return error;
}

td_error *td_decoding_create(struct td_capture *capture, const struct td_run_setup *setup,
                             struct td_decoding **created)
{
    struct td_decoding *decoding = *created = calloc(1, sizeof(*decoding));
    if (!decoding)
        return td_no_memory();
    decoding->setup = setup;
    decoding->capture = capture;
    decoding->totals.sink = setup->sink;
    decoding->parts = (struct td_parts){.describer = {describe, decoding},
                                        .machine = &capture->machine,
                                        .lock = PTHREAD_MUTEX_INITIALIZER};
    td_error *error = td_filter_init(&decoding->filter, capture);
    if (setup->sink->type->reads_dsos)
        td_filter_ignore_dsos(&decoding->filter);
    decoding->parts.describer.wants_totals =
        setup->sink->type->put_total && !decoding->filter.active;
    return error;
}

void td_decoding_destroy(struct td_decoding *decoding)
{
    if (!decoding)
        return;
    td_totals_deinit(&decoding->totals);
    td_parts_deinit(&decoding->parts);
    td_filter_deinit(&decoding->filter);
    free(decoding);
}

td_error *td_decoding_run(struct td_decoding *decoding)
{
    const struct td_run_setup *setup = decoding->setup;
    struct td_capture *capture = decoding->capture;
    struct run run = {setup, capture, decoding};
    td_each (unit, &capture->units)
        run.returns.lacks_levels |= capture->is_bare &&
                                    td_traits(unit->protocol)->traces_instructions &&
                                    !td_traits(unit->protocol)->has_levels;
    td_error *error = td_plan_init(&run.plan, capture,
                                   capture->options->shards ? PIECES_IN_A_LEG * choose_piece_size(1)
                                                            : UINT64_MAX);
    setup->report->trace_bytes += run.plan.trace_bytes;
    setup->report->other_bytes += run.plan.other_bytes;
    if (!error)
        error = td_shard_init(&run.shard, &run.plan, capture, setup->sink->type);
    for (bool again = true; again && !error; again = td_shard_rewind(&run.shard))
        error = decode(&run);
    /* A shard may well be empty, or lie within one gap. */
    setup->report->decoded |= run.shard.tracks != NULL;
    if (!error && run.has_hidden && !run.has_shown)
        error = td_capture_note(capture, 0, 0,
                                "no branch passes the filters; see what there is without them");
    td_filter_rewind(&decoding->filter);
    td_shard_deinit(&run.shard);
    td_plan_deinit(&run.plan);
    return error ?: td_images_failure(&capture->machine.images);
}

td_error *td_decode_capture(struct td_capture *capture, const struct td_run_setup *setup)
{
    struct td_decoding *decoding;
    td_error *error = td_decoding_create(capture, setup, &decoding);
    error = error ?: td_decoding_run(decoding);
    if (!error && setup->report->decoded)
        error = td_filter_note(&decoding->filter);
    td_decoding_destroy(decoding);
    return error;
}
