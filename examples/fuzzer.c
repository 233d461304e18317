/*
 * A small coverage-guided fuzzer: fuzzer [--blind]
 *
 * It changes one byte of an input that it has kept, and keeps the result if that took a new edge.
 * With --blind it keeps nothing. It exits with 0 if the target crashed, and with 1 if not.
 */
#include <stdio.h>
#include <string.h>

#include <tracedec.h>

#include "target.h"

enum {
    MAX_RUNS = 200000,
    MAX_KEPT = 64,
};

static uint32_t next_random(uint64_t *state)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(*state >> 33);
}

static struct tracedec_error *fuzz(struct tracedec_feedback *feedback, bool is_blind, bool *crashed)
{
    uint8_t kept[MAX_KEPT][TARGET_INPUT_SIZE] = {{0}};
    size_t count = 1;
    uint64_t random = 1;
    for (int run = 1; run <= MAX_RUNS; run++) {
        uint8_t input[TARGET_INPUT_SIZE];
        memcpy(input, kept[next_random(&random) % count], sizeof(input));
        size_t place = next_random(&random) % sizeof(input);
        input[place] = (uint8_t)next_random(&random);

        struct trace trace;
        if ((*crashed = target_run(input, &trace))) {
            printf("crash in run %d: %.*s\n", run, (int)sizeof(input), (const char *)input);
            return NULL;
        }
        struct tracedec_feedback_result result = {sizeof(result)};
        struct tracedec_error *error =
            is_blind ? NULL : tracedec_feedback_decode(feedback, trace.bytes, trace.size, &result);
        if (error)
            return error;
        if (result.new_edges && count < MAX_KEPT)
            memcpy(kept[count++], input, sizeof(input));
    }
    printf("no crash in %d runs\n", MAX_RUNS);
    return NULL;
}

/* A real target's code is in a file already, and needs only the option "elf". */
static struct tracedec_error *describe_target(struct tracedec_session *session, FILE *code)
{
    char place[64];
    snprintf(place, sizeof(place), "/proc/self/fd/%d@%d", fileno(code), TARGET_ADDRESS);
    const char *const options[][2] = {
        {"bin", place}, {"protocol", "etmv4"}, {"framing", "none"}, {"cpu-model", "cortex-a53"}};
    struct tracedec_error *error = NULL;
    for (size_t i = 0; i < sizeof(options) / sizeof(*options) && !error; i++)
        error = tracedec_session_set(session, options[i][0], options[i][1]);
    return error;
}

int main(int argc, char **argv)
{
    static uint8_t bitmap[1 << 16];
    FILE *code = tmpfile();
    if (!code || fwrite(target_code, sizeof(target_code), 1, code) != 1 || fflush(code) != 0) {
        perror("a temporary file for the code");
        if (code)
            fclose(code);
        return 2;
    }
    struct tracedec_session *session = tracedec_session_create();
    if (!session)
        fputs("out of memory\n", stderr);
    struct tracedec_feedback *feedback = NULL;
    struct tracedec_error *error = session ? describe_target(session, code) : NULL;
    bool crashed = false;
    if (session && !error)
        error = tracedec_feedback_create(session, bitmap, sizeof(bitmap), &feedback);
    if (feedback)
        error = fuzz(feedback, argc > 1 && strcmp(argv[1], "--blind") == 0, &crashed);
    int status = error || !session ? 2 : !crashed;
    if (error)
        fprintf(stderr, "%s\n", tracedec_error_message(error));
    tracedec_error_destroy(error);
    tracedec_feedback_destroy(feedback);
    tracedec_session_destroy(session);
    fclose(code);
    return status;
}
