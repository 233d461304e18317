/* --timeline: turns samples, or the stacks of the branch stream, into slices on tracks. */
#include <unistd.h>

#include "sinks/common/places.h"
#include "sinks/sink.h"
#include "sinks/timeline/tracks.h"

enum {
    USUAL_DURATION = 1000000, /* of a sample that does not say, in nanoseconds */
};

/* A thread, or a CPU where threads are not known. */
struct row {
    struct td_timeline_track *track;
    const struct td_stack *stack; /* whose frames the slices are, in the input at hand */
    size_t kept;                  /* how many of those have not changed since they were shown */
    size_t base;                  /* the first frame above the innermost gap */
    size_t base_slice;            /* that frame's slice */
    u64 time;                     /* when its last run that was shown ended */
    u64 ended;                    /* when the slices that the next run finds gone ended */
    bool runs;                    /* nothing has come between that run and the next */
    bool has_changed;             /* the stack, by an enum td_stack_change */
    bool is_named;
    const char *comm;
};

struct timeline {
    struct td_sink sink;
    struct td_timeline file;
    TD_VECTOR(struct row *) rows;
    struct td_map by_key;
    struct td_arena arena;
    struct td_buffer text;
    u64 count; /* the clock of a trace that has none */
    size_t inputs;
    bool has_clock;
    const char *tick; /* what a nanosecond stands for without one */
};

static td_error *init(struct td_sink *sink)
{
    struct timeline *self = (struct timeline *)sink;
    self->file.json = sink->options->json;
    self->file.min_duration = sink->options->min_duration;
    if (!self->file.json && isatty(sink->fd))
        return td_fail(TRACEDEC_ERROR_USAGE, "--timeline is binary, and the output is a terminal; "
                                             "give -o FILE, or --json");
    return NULL;
}

static bool is_by_cpu(const struct timeline *self, const struct td_context *context)
{
    return self->sink.capture->is_bare || context->tid <= 0;
}

static struct row *row_of(struct timeline *self, const struct td_context *context)
{
    bool by_cpu = is_by_cpu(self, context);
    u64 key = td_thread_key(by_cpu ? &(struct td_context){.cpu = context->cpu} : context);
    struct row *row = td_map_get(&self->by_key, key);
    if (row)
        return row;
    row = td_arena_alloc(&self->arena, sizeof(*row));
    bool ok = row &&
              (row->track =
                   td_timeline_add_track(&self->file, context->pid, by_cpu ? 0 : context->tid)) &&
              td_push(&self->rows, row) && td_map_add(&self->by_key, key, row);
    return ok ? row : NULL;
}

/* What `self->text` holds, which it empties. */
static const char *take_text(struct timeline *self)
{
    const char *text = td_buffer_string(&self->text);
    self->text.size = 0;
    self->file.out->failed |= !text;
    return text ? text : "";
}

static void name_row(struct timeline *self, struct row *row, const struct td_context *context)
{
    if (row->is_named && (row->comm == context->comm || !context->comm))
        return;
    if (is_by_cpu(self, context))
        td_printf(&self->text, "CPU %d", context->cpu < 0 ? 0 : context->cpu);
    else
        td_put(&self->text, context->comm ? context->comm : "[unknown]");
    td_timeline_name(&self->file, row->track, take_text(self));
    row->is_named = true;
    row->comm = context->comm;
}

static void end_all(struct timeline *self, struct row *row)
{
    td_timeline_end(&self->file, row->track, 0, row->time);
    row->runs = false;
}

/* Makes slice number `index` one of this function, and keeps it if it is that already. */
static void show(struct timeline *self, struct row *row, size_t index, td_label label)
{
    struct td_timeline_track *track = row->track;
    if (index < track->slices.count && track->slices.items[index].label == label)
        return;
    td_timeline_end(&self->file, track, index, row->ended);
    td_timeline_begin(&self->file, track, label, row->time);
}

/* As in a flame graph: the frames under the outermost gap, and one [gap] for all up to `base`. */
static void show_inferred(struct timeline *self, struct row *row, const struct td_stack *stack)
{
    struct td_labels *labels = &self->file.labels;
    row->base = td_stack_inferred(stack);
    while (row->base && stack->frames.items[row->base - 1].type != TD_FRAME_GAP)
        row->base--;
    row->base_slice = 0;
    if (!row->base)
        return;
    const struct td_frame *frame = stack->frames.items;
    do {
        td_label label = td_label_inferred(labels, td_label_at(labels, frame->view, frame->site));
        show(self, row, row->base_slice++, label);
    } while (frame++->type != TD_FRAME_GAP);
    show(self, row, row->base_slice++, td_label_named(labels, "[gap]", TD_LABEL_MARK));
}

/* Brings the slices into line with the stack, on top of which an edge's run begins. */
static void show_stack(struct timeline *self, struct row *row, const struct td_stack *stack,
                       const struct td_edge *edge)
{
    const td_frames *frames = &stack->frames;
    struct td_labels *labels = &self->file.labels;
    size_t first = row->track->slices.count ? row->kept : 0;
    bool gaps_changed = first < row->base;
    for (size_t i = first; i < frames->count && !gaps_changed; i++)
        gaps_changed = frames->items[i].type == TD_FRAME_GAP;
    if (gaps_changed) {
        show_inferred(self, row, stack);
        first = row->base;
    }
    /* The function on top of the frames that were kept may go on. All above it are new calls. */
    size_t index = row->base_slice + first - row->base;
    bool goes_on = !gaps_changed || !row->base;
    td_timeline_end(&self->file, row->track, index + goes_on, row->ended);
    for (size_t i = first; i < frames->count; i++) {
        const struct td_frame *frame = &frames->items[i];
        show(self, row, index++, td_label_at(labels, frame->view, frame->site));
    }
    show(self, row, index, td_label_at(labels, edge->from_view, edge->start));
    row->kept = frames->count;
}

static void mark(struct timeline *self, struct row *row, const struct td_batch *batch, u64 now)
{
    if (batch->type == TD_BATCH_GAP)
        td_printf(&self->text, "gap: %s", td_gap_reason_name(batch->gap.reason));
    else
        td_put_exception(&self->text, batch->exception.kind, batch->exception.cause);
    td_label label = td_label_named(&self->file.labels, take_text(self), TD_LABEL_MARK);
    td_timeline_instant(&self->file, row->track, label, now);
    row->time = td_max(row->time, now);
}

/* The last moment of a pause. A slice that ended at the batch's timestamp would select that too. */
static u64 just_before(const struct row *row, const struct td_batch *batch)
{
    return batch->context.time > row->time ? batch->context.time - 1 : row->time;
}

static void show_runs(struct timeline *self, struct row *row, const struct td_slice *slice)
{
    const struct td_batch *batch = &slice->batch;
    const struct td_edge *last = batch->records[batch->count - 1];
    struct td_estimate runs = {self->count, self->count + slice->instructions};
    if (self->has_clock)
        runs =
            (struct td_estimate){batch->estimates[0].begin, batch->estimates[batch->count - 1].end};
    self->count += slice->instructions;
    if (batch->hidden || row->has_changed || row->stack != slice->stack)
        end_all(self, row);
    row->has_changed = false;
    row->stack = slice->stack;
    if (batch->hidden || last->kind == TRACEDEC_KIND_TRACE_START) {
        row->runs = false;
        return;
    }
    /* A call or return counts from the end of its own run, however late the next one is. */
    row->ended = row->time;
    if (!row->runs) {
        row->ended = self->has_clock ? just_before(row, batch) : runs.begin;
        row->time = td_max(row->time, runs.begin);
    }
    show_stack(self, row, slice->stack, batch->records[0]);
    row->time = td_max(row->time, runs.end);
    row->runs = true;
}

static td_error *consume(struct td_sink *sink, const struct td_slice *slice, struct td_buffer *out)
{
    struct timeline *self = (struct timeline *)sink;
    const struct td_batch *batch = &slice->batch;
    struct row *row = row_of(self, &batch->context);
    if (!row)
        return td_no_memory();
    self->file.out = out;
    row->kept = td_min(row->kept, slice->stack->kept);
    row->has_changed |= slice->stack->changes;
    bool marks =
        !batch->hidden && (batch->type == TD_BATCH_GAP || batch->type == TD_BATCH_EXCEPTION);
    if (marks || (batch->count && !batch->hidden))
        name_row(self, row, &batch->context);
    if (batch->count)
        show_runs(self, row, slice);
    if (marks)
        mark(self, row, batch,
             !self->has_clock ? self->count
             : row->runs      ? row->time
                              : just_before(row, batch));
    return NULL;
}

static void stepped(struct td_sink *sink, const struct td_slice *slice, struct td_buffer *out)
{
    (void)out;
    if (slice->stack->is_outside)
        row_of((struct timeline *)sink, &slice->batch.context)->runs = false;
}

/*
 * A sample lasts until its thread's next one, unless that is so late that the thread had stopped.
 */
static td_error *put_stack(struct td_sink *sink, const struct td_call_stack *stack,
                           struct td_buffer *out)
{
    struct timeline *self = (struct timeline *)sink;
    self->file.out = out;
    struct row *row = row_of(self, &stack->context);
    if (!row)
        return td_no_memory();
    name_row(self, row, &stack->context);
    u64 duration = self->has_clock ? stack->duration ?: USUAL_DURATION : 1;
    u64 now = self->has_clock ? stack->context.time : self->count++;
    if (now > td_add_clamped(row->time, duration))
        end_all(self, row);
    row->ended = row->time = td_max(now, row->track->time);
    size_t count = td_stack_labels(stack);
    for (size_t i = 0; i < count; i++)
        show(self, row, i, td_stack_label(&self->file.labels, stack, i));
    td_timeline_end(&self->file, row->track, count, row->time);
    row->time = td_add_clamped(row->time, duration);
    return NULL;
}

static td_error *begin_input(struct td_sink *sink)
{
    struct timeline *self = (struct timeline *)sink;
    bool samples = sink->capture->uses_samples;
    bool has_clock = samples ? sink->capture->times.last : td_has_clock(sink->capture);
    self->tick = samples ? "sample" : "instruction";
    if (self->inputs++ && has_clock != self->has_clock)
        return td_fail(TRACEDEC_ERROR_USAGE,
                       "%s: has %s clock, unlike the input before it; make a timeline of each",
                       sink->capture->name, has_clock ? "a" : "no");
    self->has_clock = has_clock;
    td_each (row, &self->rows)
        if (has_clock && sink->capture->times.last && sink->capture->times.last < (*row)->time)
            return td_fail(TRACEDEC_ERROR_USAGE,
                           "%s: is older than the input before it; give them in order of time",
                           sink->capture->name);
    return td_labels_begin_input(&self->file.labels, sink->capture) ? NULL : td_no_memory();
}

static td_error *end_input(struct td_sink *sink, struct td_buffer *out)
{
    struct timeline *self = (struct timeline *)sink;
    self->file.out = out;
    td_error *error = NULL;
    td_each (row, &self->rows) {
        end_all(self, *row);
        (*row)->is_named = false;
        error = error ? error : sink->drain(sink, out);
    }
    if (!error && self->has_clock)
        error = td_stage_note(sink->stage);
    else if (!error && self->count)
        error = td_capture_note(sink->capture, 0, 0,
                                "it has no clock, so the timeline counts %ss: "
                                "one nanosecond stands for one; record with timestamps",
                                self->tick);
    return error;
}

static td_error *finish(struct td_sink *sink, const struct td_report *report, struct td_buffer *out)
{
    struct timeline *self = (struct timeline *)sink;
    struct td_timeline *file = &self->file;
    file->out = out;
    if (!report->any_decoded && !file->has_begun)
        return NULL;
    if (!self->has_clock) { /* The file says so too, for whoever is sent it. */
        struct td_timeline_track *track = td_timeline_add_track(file, 0, 0);
        if (!track)
            return td_no_memory();
        u64 time = 0;
        td_each (row, &self->rows)
            time = td_max(time, (*row)->time);
        td_printf(&self->text, "No clock: 1 ns is 1 %s", self->tick);
        td_timeline_name(file, track, take_text(self));
        td_timeline_instant(file, track, td_label_named(&file->labels, "end", TD_LABEL_MARK), time);
    }
    td_timeline_finish(file);
    return file->labels.failed ? td_no_memory() : NULL;
}

static void deinit(struct td_sink *sink)
{
    struct timeline *self = (struct timeline *)sink;
    free(self->rows.items);
    td_map_deinit(&self->by_key, NULL);
    td_arena_deinit(&self->arena);
    td_buffer_deinit(&self->text);
    td_timeline_deinit(&self->file);
}

const struct td_sink_type td_sink_timeline = {
    .option = {"timeline", NULL, TD_OUTPUTS, "every call as a slice of time, for Perfetto", 0},
    .size = sizeof(struct timeline),
    .needs = TD_NEEDS_STACKS | TD_NEEDS_ESTIMATES,
    .init = init,
    .begin_input = begin_input,
    .consume = consume,
    .stepped = stepped,
    .put_stack = put_stack,
    .end_input = end_input,
    .finish = finish,
    .deinit = deinit,
};
