/* Samples the stacks of the branch stream for a sink that takes only call stacks. */
#include "sinks/disassembly.h"
#include "sinks/sink.h"
#include "stack/stack.h"
#include "stack/unwind/options.h"

enum {
    USUAL_PERIOD = 10000,
};

struct thread {
    u64 instructions; /* that were shown since its last sample */
};

struct sampler {
    struct td_sink sink;
    struct td_sink *inner;
    struct td_stacks stacks;
    struct td_call_stack taken;
};

static td_error *take(struct sampler *self, struct td_stack *stack, const struct td_view *view,
                      u64 address, struct td_buffer *out)
{
    struct thread *thread = stack->user;
    if (!td_stack_take(stack, view, address, SIZE_MAX, &self->taken))
        return td_no_memory();
    self->taken.event = "instructions";
    self->taken.period = thread->instructions;
    thread->instructions = 0;
    td_call_stack_limit(&self->taken, &self->stacks.capture->unwinding->limits);
    td_error *error = self->inner->type->put_stack(self->inner, &self->taken, out);
    return error ?: self->sink.drain(self->inner, out);
}

static td_error *sample_run(struct sampler *self, struct td_stack *stack,
                            const struct td_edge *edge, struct td_buffer *out)
{
    struct thread *thread = stack->user;
    u64 period = self->sink.options->stack_period ?: USUAL_PERIOD;
    if (thread->instructions + edge->instructions < period) {
        thread->instructions += edge->instructions;
        return NULL;
    }
    td_error *error = NULL;
    struct td_instruction insn = {edge->from_view, edge->start, edge->isa};
    for (u32 left = edge->instructions; left && !error; left--) {
        td_instruction_read(&insn);
        if (++thread->instructions == period)
            error = take(self, stack, insn.view, insn.address, out);
        td_instruction_advance(&insn);
    }
    return error;
}

static td_error *consume(struct td_sink *sink, const struct td_batch *batch, struct td_buffer *out)
{
    struct sampler *self = (struct sampler *)sink;
    struct td_stack *stack = td_stacks_begin(&self->stacks, batch);
    td_error *error = stack ? NULL : td_no_memory();
    for (u32 i = 0; i < batch->count && !error; i++) {
        const struct td_edge *edge = batch->records[i];
        td_stack_enter(stack, edge);
        if (!batch->hidden)
            error = sample_run(self, stack, edge, out);
        td_stack_step(stack, edge);
    }
    return error || !stack->failed ? error : td_no_memory();
}

/* What is left of a thread's last period goes to the stack on which it ends. */
static td_error *end_input(struct td_sink *sink, struct td_buffer *out)
{
    struct sampler *self = (struct sampler *)sink;
    td_error *error = NULL;
    td_each (stack, &self->stacks.threads)
        if (!error && ((struct thread *)(*stack)->user)->instructions)
            error = take(self, *stack, (*stack)->view, (*stack)->pc, out);
    return error;
}

static void deinit(struct td_sink *sink)
{
    struct sampler *self = (struct sampler *)sink;
    td_stacks_deinit(&self->stacks);
    td_call_stack_deinit(&self->taken);
}

struct td_sink *td_sink_create_sampler(struct td_sink *inner)
{
    static const struct td_sink_type type = {
        .size = sizeof(struct sampler),
        .tracks_stacks = true,
        .consume = consume,
        .end_input = end_input,
        .deinit = deinit,
    };
    struct sampler *self = (struct sampler *)td_sink_create(&type, inner->options);
    if (!self)
        return NULL;
    self->sink = *inner;
    self->sink.type = &type;
    self->inner = inner;
    td_stacks_init(&self->stacks, inner->capture, sizeof(struct thread));
    return &self->sink;
}
