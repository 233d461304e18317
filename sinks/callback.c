/* The sink behind tracedec_session_read(). */
#include "sinks/sink.h"

enum {
    SLICE = 512, /* records at a time, so that they stay in the cache */
};

struct callback {
    struct td_sink sink;
    tracedec_batch_fn *fn;
    void *arg;
    struct tracedec_record records[SLICE];
};

/* What the user's function is given. */
struct handed {
    struct tracedec_batch batch;
    const struct td_edge *const *edges; /* NULL for a gap */
};

void tracedec_batch_place(const struct tracedec_batch *batch, size_t index, enum tracedec_side side,
                          struct tracedec_place *place)
{
    const struct td_edge *const *edges = ((const struct handed *)batch)->edges;
    struct td_place found = {0};
    if (edges && index < batch->count)
        found = side == TRACEDEC_SIDE_TO
                    ? td_view_place(edges[index]->to_view, edges[index]->to)
                    : td_view_place(edges[index]->from_view, edges[index]->from);
    struct tracedec_place whole = {place->size, found.image ? found.image->name : NULL,
                                   found.symbol, found.symbol ? found.offset : found.position};
    memcpy(place, &whole, td_min(place->size, sizeof(whole)));
}

static td_error *hand_over(struct callback *self, const struct td_context *context,
                           const struct td_edge *const *edges, size_t count)
{
    struct handed handed = {.edges = edges};
    handed.batch = (struct tracedec_batch){
        .records = self->records,
        .count = count,
        .stride = sizeof(*self->records),
        .comm = context->comm ? context->comm : "",
        .time = context->time,
        .buffer = context->chunk,
        .pid = context->pid,
        .tid = context->tid,
        .cpu = context->cpu,
        .level = context->level,
        .security = context->security,
    };
    if (self->fn(self->arg, &handed.batch))
        return td_fail(TRACEDEC_ERROR_STOPPED, "the reader asked to stop");
    return NULL;
}

static td_error *consume(struct td_sink *sink, const struct td_batch *batch, struct td_buffer *out)
{
    (void)out;
    struct callback *self = (struct callback *)sink;
    if (batch->type == TD_BATCH_GAP) {
        self->records[0] = (struct tracedec_record){.from = batch->gap.address,
                                                    .to = batch->gap.offset,
                                                    .kind = TRACEDEC_KIND_GAP,
                                                    .gap_reason = batch->gap.reason};
        return hand_over(self, &batch->context, NULL, 1);
    }
    td_error *error = NULL;
    for (size_t done = 0; done < batch->count && !error; done += SLICE) {
        size_t count = td_min(batch->count - done, SLICE);
        for (size_t i = 0; i < count; i++) {
            const struct td_edge *edge = batch->records[done + i];
            self->records[i] = (struct tracedec_record){
                .from = edge->from,
                .to = edge->to,
                .run_start = edge->start,
                .instructions = edge->instructions,
                .kind = edge->kind,
                .flags = edge->flags & (TD_EDGE_ENDS_TRACE | TD_EDGE_IN_TRANSACTION),
            };
        }
        error = hand_over(self, &batch->context, batch->records + done, count);
    }
    return error;
}

struct td_sink *td_sink_create_callback(const struct td_sink_options *options,
                                        tracedec_batch_fn *fn, void *arg)
{
    static const struct td_sink_type type = {.size = sizeof(struct callback), .consume = consume};
    struct callback *self = (struct callback *)td_sink_create(&type, options);
    if (!self)
        return NULL;
    self->fn = fn;
    self->arg = arg;
    return &self->sink;
}
