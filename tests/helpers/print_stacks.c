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

static struct td_stacks stacks;
static u64 wanted;

static td_error *consume(struct td_sink *sink, const struct td_batch *batch, struct td_buffer *out)
{
    (void)sink;
    (void)out;
    struct td_stack *stack = td_stacks_begin(&stacks, batch);
    for (size_t i = 0; stack && i < batch->count; i++) {
        td_stack_step(stack, batch->records[i]);
        if (wanted && batch->records[i]->to != wanted)
            continue;
        printf("%x %" PRIx64 " %zx %x", stack->context.tid, stack->pc, td_stack_inferred(stack),
               stack->changes);
        stack->changes = 0;
        td_each (frame, &stack->frames)
            printf(" %x:%" PRIx64 ":%" PRIx64, frame->type, frame->site, frame->return_address);
        putchar('\n');
    }
    return stack ? NULL : td_no_memory();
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
    static const struct td_sink_type type = {.consume = consume, .tracks_stacks = true};
    if (count < 3)
        return 2;
    wanted = strtoull(arguments[1], NULL, 0);
    struct td_options options;
    td_options_init(&options);
    td_error *error = NULL;
    for (int i = 2; i + 2 < count && !error; i += 2)
        error = td_options_set(&options, arguments[i], arguments[i + 1]);

    struct td_capture capture;
    struct td_sink sink = {
        .type = &type, .options = &options.sink, .capture = &capture, .drain = drain};
    struct td_buffer text = {0};
    struct td_report report = {0};
    td_options_init_capture(&options, &options.sink, &capture);
    td_stacks_init(&stacks, &capture, 0);
    if (!error)
        error = td_source_read(&capture, arguments[count - 1]);
    if (!error)
        error = td_decode_capture(&capture, &(struct td_run_setup){&sink, 1, &text, &report});
    int status = error != NULL;
    if (error)
        fprintf(stderr, "%s\n", tracedec_error_message(error));
    tracedec_error_destroy(error);
    td_stacks_deinit(&stacks);
    td_report_deinit(&report);
    td_buffer_deinit(&text);
    td_capture_deinit(&capture);
    td_options_deinit(&options);
    return status;
}
