/*
 * print_stacks ADDRESS [OPTION VALUE]... INPUT: the stack after each branch to ADDRESS, or after
 * every record if that is 0. A line has the thread, its address, the number of inferred frames, the
 * changes since the line before, and then TYPE:SITE:RETURN for each frame, the outermost first.
 */
#include <inttypes.h>
#include <stdio.h>

#include "api/options/options.h"
#include "pipeline/run.h"
#include "sources/source.h"
#include "stack/stack.h"

static u64 wanted;

/* A stack's `user` has the changes since its line before, and those of its latest step. */
static void print(const struct td_stack *stack, const struct td_edge *edge, u64 pc)
{
    u8 *changes = stack->user;
    if (wanted && edge->to != wanted)
        return;
    printf("%x %" PRIx64 " %zx %x", stack->context.tid, pc, td_stack_inferred(stack), *changes);
    *changes = 0;
    td_each (frame, &stack->frames)
        printf(" %x:%" PRIx64 ":%" PRIx64, frame->type, frame->site, frame->return_address);
    putchar('\n');
}

static td_error *consume(struct td_sink *sink, const struct td_slice *slice, struct td_buffer *out)
{
    (void)sink;
    (void)out;
    u8 *changes = slice->stack->user;
    changes[0] |= changes[1] ? 0 : slice->stack->changes;
    for (size_t i = 0; i + 1 < slice->batch.count; i++)
        print(slice->stack, slice->batch.records[i], slice->batch.records[i]->to);
    return NULL;
}

static void stepped(struct td_sink *sink, const struct td_slice *slice, struct td_buffer *out)
{
    (void)sink;
    (void)out;
    u8 *changes = slice->stack->user;
    changes[0] |= changes[1] = slice->stack->changes;
    if (slice->batch.count)
        print(slice->stack, slice->batch.records[slice->batch.count - 1], slice->stack->pc);
}

/* The lines go through stdio, so there is no text to write out. */
static td_error *drain(const struct td_sink *sink, struct td_buffer *out)
{
    (void)sink;
    (void)out;
    return NULL;
}

int main(int count, char **arguments)
{
    static const struct td_sink_type type = {.consume = consume, .stepped = stepped};
    if (count < 3)
        return 2;
    wanted = strtoull(arguments[1], NULL, 0);
    struct td_options options;
    td_options_init(&options);
    td_error *error = NULL;
    for (int i = 2; i + 2 < count && !error; i += 2)
        error = td_options_set(&options, arguments[i], arguments[i + 1]);

    struct td_capture capture;
    struct td_sink sink = {.type = &type,
                           .options = &options.sink,
                           .capture = &capture,
                           .needs = TD_NEEDS_STACKS,
                           .thread_size = 2,
                           .drain = drain};
    struct td_buffer text = {0};
    struct td_report report = {0};
    td_options_init_capture(&options, &options.sink, &capture);
    if (!error)
        error = td_source_read(&capture, arguments[count - 1]);
    if (!error)
        error = td_decode_capture(&capture, &(struct td_run_setup){&sink, 1, &text, &report});
    int status = error != NULL;
    if (error)
        fprintf(stderr, "%s\n", tracedec_error_message(error));
    tracedec_error_destroy(error);
    td_stage_destroy(sink.stage);
    td_report_deinit(&report);
    td_buffer_deinit(&text);
    td_capture_deinit(&capture);
    td_options_deinit(&options);
    return status;
}
