#include "sinks/pace.h"

enum {
    MAX_HELD = 1 << 16, /* records or batches of a thread; more are handed on with no time spent */
};

/* An edge without its text. Edges themselves last only as long as their batch. */
struct edge_copy {
    u64 words[(sizeof(struct td_edge) + 7) / 8];
};

struct td_held {
    TD_VECTOR(struct td_batch) batches;
    TD_VECTOR(struct edge_copy) edges;
    u64 time; /* the latest timestamp */
    u64 instructions;
    i32 cpu;
    bool runs; /* the trace has not left it */
};

/* Hands on what a thread did since its latest timestamp, as having lasted until `end`. */
static td_error *release(struct td_pacer *pacer, struct td_held *held, u64 end)
{
    end = held->time ? td_max(end, held->time) : 0;
    struct td_interval span = {held->time, held->instructions ? end - held->time : 0,
                               held->instructions, 0};
    pacer->records.count = 0;
    if (!td_reserve(&pacer->records, held->edges.count + 1))
        return td_no_memory();
    const struct td_edge **records = pacer->records.items;
    for (size_t i = 0; i < held->edges.count; i++)
        records[i] = (const struct td_edge *)&held->edges.items[i];
    td_error *error = NULL;
    for (size_t i = 0; i < held->batches.count && !error; i++) {
        struct td_batch *batch = &held->batches.items[i];
        batch->records = records;
        records += batch->count;
        error = pacer->fn(pacer->arg, batch, &span);
    }
    held->batches.count = held->edges.count = held->instructions = 0;
    held->time = end;
    return error;
}

static void drop_room(struct td_held *held)
{
    free(held->batches.items);
    free(held->edges.items);
    *held = (struct td_held){.time = held->time, .cpu = held->cpu};
}

static struct td_held *held_of(struct td_pacer *pacer, const struct td_context *context)
{
    struct td_held *held = td_map_get(&pacer->by_thread, td_thread_key(context));
    if (held)
        return held;
    held = td_arena_alloc(&pacer->arena, sizeof(*held));
    bool ok = held && td_push(&pacer->threads, held) &&
              td_map_add(&pacer->by_thread, td_thread_key(context), held);
    return ok ? held : NULL;
}

/* A thread's time ends where the next one on its CPU begins. */
static td_error *take_cpu(struct td_pacer *pacer, struct td_held *held,
                          const struct td_context *context)
{
    struct td_held **owner = td_map_get(&pacer->by_cpu, (u32)context->cpu);
    if (!owner && (!(owner = td_arena_alloc(&pacer->arena, sizeof(struct td_held *))) ||
                   !td_map_add(&pacer->by_cpu, (u32)context->cpu, owner)))
        return td_no_memory();
    struct td_held *before = *owner;
    *owner = held;
    if (!before || before == held || before->cpu != context->cpu)
        return NULL;
    td_error *error = release(pacer, before, before->runs ? context->time : 0);
    drop_room(before);
    return error;
}

static bool hold(struct td_held *held, const struct td_batch *batch)
{
    if (!td_push(&held->batches, *batch) || !td_reserve(&held->edges, batch->count))
        return false;
    for (u32 i = 0; i < batch->count; i++) {
        const struct td_edge *edge = batch->records[i];
        memcpy(&held->edges.items[held->edges.count++], edge, offsetof(struct td_edge, text));
        held->instructions += edge->instructions;
        held->runs = !(edge->flags & TD_EDGE_ENDS_TRACE) && edge->kind != TRACEDEC_KIND_RUN;
    }
    held->runs &= batch->type != TD_BATCH_GAP;
    return true;
}

td_error *td_pacer_add(struct td_pacer *pacer, const struct td_batch *batch)
{
    const struct td_context *context = &batch->context;
    struct td_held *held = held_of(pacer, context);
    if (!held)
        return td_no_memory();
    td_error *error = NULL;
    if (batch->count && context->cpu >= 0)
        error = take_cpu(pacer, held, context);
    bool moved = batch->count && context->cpu != held->cpu;
    bool later = context->time > held->time && (batch->count || !held->runs);
    if (!error && (later || moved))
        error = release(pacer, held, held->runs && !moved ? context->time : 0);
    else if (!error && td_max(held->edges.count, held->batches.count) >= MAX_HELD)
        error = release(pacer, held, 0);
    if (later)
        held->time = context->time;
    if (moved)
        held->cpu = context->cpu;
    return error || hold(held, batch) ? error : td_no_memory();
}

td_error *td_pacer_flush(struct td_pacer *pacer)
{
    td_error *error = NULL;
    for (size_t i = 0; i < pacer->threads.count && !error; i++)
        error = release(pacer, pacer->threads.items[i], 0);
    return error;
}

void td_pacer_deinit(struct td_pacer *pacer)
{
    td_each (held, &pacer->threads)
        drop_room(*held);
    free(pacer->threads.items);
    free(pacer->records.items);
    td_map_deinit(&pacer->by_thread, NULL);
    td_map_deinit(&pacer->by_cpu, NULL);
    td_arena_deinit(&pacer->arena);
    memset(pacer, 0, sizeof(*pacer));
}
