/* A reader, which prints the stack at some instructions: backtrace FILE SYMFS NUMBER... */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <tracedec.h>

static void print_function(const struct tracedec_batch *batch, size_t index,
                           enum tracedec_side side)
{
    struct tracedec_place place = {sizeof(place)};
    tracedec_batch_place(batch, index, side, &place);
    printf(" %s", place.symbol ? place.symbol : "?");
}

static struct tracedec_error *print_stack(struct tracedec_reader *reader, uint64_t instruction)
{
    const struct tracedec_batch *batch = NULL;
    struct tracedec_error *error = tracedec_reader_seek_instruction(reader, instruction);
    /* A gap or the start of the trace may come first. With stacks, those have their own batches. */
    while (!error && !(error = tracedec_reader_next(reader, &batch)) && batch &&
           !tracedec_batch_record(batch, 0)->instructions)
        continue;
    printf("%" PRIu64 ":", instruction);
    if (batch)
        print_function(batch, 0, TRACEDEC_SIDE_FROM);
    for (size_t frame = 0; batch && frame < batch->depth; frame++)
        print_function(batch, frame, TRACEDEC_SIDE_FRAME);
    putchar('\n');
    return error;
}

/* Prints an error, if there is one, and returns the exit status for it. */
static int report(struct tracedec_error *error)
{
    if (!error)
        return 0;
    fprintf(stderr, "%s\n", tracedec_error_message(error));
    tracedec_error_destroy(error);
    return 2;
}

int main(int argc, char **argv)
{
    struct tracedec_session *session = argc > 3 ? tracedec_session_create() : NULL;
    if (!session) {
        fputs(argc > 3 ? "out of memory\n" : "usage: backtrace FILE SYMFS NUMBER...\n", stderr);
        return 2;
    }
    struct tracedec_reader *reader = NULL;
    struct tracedec_error *error = tracedec_session_set(session, "input", argv[1]);
    if (!error)
        error = tracedec_session_set(session, "symfs", argv[2]);
    if (!error)
        error = tracedec_reader_open(session, TRACEDEC_READ_STACKS, &reader);
    for (int i = 3; i < argc && !error; i++)
        error = print_stack(reader, strtoull(argv[i], NULL, 0));
    int status = report(error);
    status |= report(tracedec_reader_close(reader));
    for (size_t i = 0; tracedec_session_problem(session, i); i++)
        fprintf(stderr, "%s\n", tracedec_session_problem(session, i));
    tracedec_session_destroy(session);
    return status;
}
