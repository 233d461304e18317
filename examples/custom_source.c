/*
 * A source for a container of your own: custom_source FILE [OPTION[=VALUE]]...
 *
 * The container begins with "BOARDLOG". Each record then has a kind ('C' for code, 'T' for trace,
 * 'L' for trace that follows a loss), an address or a CPU, a size, and that many bytes.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <tracedec.h>

static const char magic[8] = "BOARDLOG";

struct record {
    uint64_t kind;
    uint64_t place;
    uint64_t size;
};

static int recognizes(void *arg, const void *head, size_t size)
{
    (void)arg;
    return size >= sizeof(magic) && memcmp(head, magic, sizeof(magic)) == 0;
}

static struct tracedec_error *add(struct tracedec_input *input, const struct record *record,
                                  const void *bytes)
{
    if (record->kind == 'C')
        return tracedec_input_add_code(input, "firmware", record->place, bytes, record->size);
    if (record->kind != 'T' && record->kind != 'L')
        return tracedec_input_fail(input, "has a record of an unknown kind");
    return tracedec_input_add_trace(input, bytes, record->size, (int32_t)record->place,
                                    record->kind == 'L' ? TRACEDEC_TRACE_AFTER_LOSS : 0);
}

static struct tracedec_error *read_records(void *arg, struct tracedec_input *input, uint64_t size)
{
    (void)arg;
    struct tracedec_error *error = NULL;
    struct record record;
    for (uint64_t at = sizeof(magic); at < size && !error; at += record.size) {
        if ((error = tracedec_input_read(input, at, &record, sizeof(record))))
            break;
        at += sizeof(record);
        if (record.size > size - at)
            return tracedec_input_fail(input, "has a record that is too large");
        void *bytes = malloc(record.size + 1);
        if (!bytes)
            return tracedec_input_fail(input, "out of memory");
        error = tracedec_input_read(input, at, bytes, record.size);
        if (!error)
            error = add(input, &record, bytes);
        free(bytes);
    }
    return error;
}

int main(int argc, char **argv)
{
    static const struct tracedec_source source = {sizeof(source), "board log", recognizes,
                                                  read_records};
    struct tracedec_session *session = argc > 1 ? tracedec_session_create() : NULL;
    if (!session) {
        fputs(argc > 1 ? "out of memory\n" : "usage: custom_source FILE [OPTION[=VALUE]]...\n",
              stderr);
        return 2;
    }
    struct tracedec_error *error = tracedec_session_add_source(session, &source, NULL);
    if (!error)
        error = tracedec_session_set(session, "input", argv[1]);
    for (int i = 2; i < argc && !error; i++) {
        char *value = strchr(argv[i], '=');
        if (value)
            *value++ = 0;
        error = tracedec_session_set(session, argv[i], value);
    }
    if (!error)
        error = tracedec_session_write(session, STDOUT_FILENO);
    for (size_t i = 0; tracedec_session_problem(session, i); i++)
        fprintf(stderr, "%s\n", tracedec_session_problem(session, i));
    int status = error ? 2 : tracedec_session_outcome(session) != TRACEDEC_OUTCOME_RESULT;
    if (error)
        fprintf(stderr, "%s\n", tracedec_error_message(error));
    tracedec_error_destroy(error);
    tracedec_session_destroy(session);
    return status;
}
