/* A sink of your own, which prints "caller -> callee" for each call: custom_sink FILE [SYMFS] */
#include <stdio.h>

#include <tracedec.h>

static const char *function_at(const struct tracedec_batch *batch, size_t index,
                               enum tracedec_side side)
{
    struct tracedec_place place = {sizeof(place)};
    tracedec_batch_place(batch, index, side, &place);
    return place.symbol ? place.symbol : "?";
}

static int print_calls(void *arg, const struct tracedec_batch *batch)
{
    for (size_t i = 0; i < batch->count; i++) {
        const struct tracedec_record *record = tracedec_batch_record(batch, i);
        if (record->kind == TRACEDEC_KIND_CALL)
            fprintf(arg, "%s -> %s\n", function_at(batch, i, TRACEDEC_SIDE_FROM),
                    function_at(batch, i, TRACEDEC_SIDE_TO));
        else if (record->kind == TRACEDEC_KIND_GAP)
            fputs("gap\n", arg);
    }
    return ferror(arg);
}

int main(int argc, char **argv)
{
    struct tracedec_session *session = argc > 1 ? tracedec_session_create() : NULL;
    if (!session) {
        fputs(argc > 1 ? "out of memory\n" : "usage: custom_sink FILE [SYMFS]\n", stderr);
        return 2;
    }
    struct tracedec_error *error = tracedec_session_set(session, "input", argv[1]);
    if (!error && argc > 2)
        error = tracedec_session_set(session, "symfs", argv[2]);
    if (!error)
        error = tracedec_session_read(session, print_calls, stdout);
    /* Missing code is no error, so without these a run could end with no output and no reason. */
    for (size_t i = 0; tracedec_session_problem(session, i); i++)
        fprintf(stderr, "%s\n", tracedec_session_problem(session, i));
    int status = error ? 2 : 0;
    if (error)
        fprintf(stderr, "%s\n", tracedec_error_message(error));
    tracedec_error_destroy(error);
    tracedec_session_destroy(session);
    return status;
}
