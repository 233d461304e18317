/*
 * Drives the fuzzing API on the mock kernel: mock_fuzzer WORD...
 *
 * A word is OPTION[=VALUE] after two dashes, attach, enable, play, collect, reset, or move FROM TO,
 * which renames a file. Each collect prints new edges, gaps, flags, instructions and branches.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <tracedec.h>

#include "tests/helpers/mock_kernel.h"

static struct tracedec_session *session;
static struct tracedec_feedback *feedback;

static struct tracedec_error *collect(void)
{
    struct tracedec_feedback_result result = {sizeof(result)};
    struct tracedec_error *error = tracedec_feedback_collect(feedback, &result);
    if (error)
        return error;
    printf("%" PRIu64 " %" PRIu64 " %" PRIu32 " %" PRIu64 " %" PRIu64 "\n", result.new_edges,
           result.gaps, result.flags, result.instructions, result.branches);
    for (size_t i = 0; tracedec_session_problem(session, i); i++)
        fprintf(stderr, "%s\n", tracedec_session_problem(session, i));
    return NULL;
}

static struct tracedec_error *obey(char *word)
{
    static uint8_t bitmap[1 << 20];
    if (strncmp(word, "--", 2) == 0) {
        const char *name = strsep(&word, "=") + 2;
        return tracedec_session_set(session, name, word);
    }
    struct tracedec_error *error =
        feedback ? NULL : tracedec_feedback_create(session, bitmap, sizeof(bitmap), &feedback);
    if (error)
        return error;
    if (strcmp(word, "attach") == 0)
        return tracedec_feedback_attach(feedback, 100);
    if (strcmp(word, "enable") == 0)
        return tracedec_feedback_enable(feedback);
    if (strcmp(word, "collect") == 0)
        return collect();
    if (strcmp(word, "reset") == 0)
        return tracedec_feedback_reset(feedback);
    if (strcmp(word, "play") != 0)
        abort();
    mock_play();
    return NULL;
}

int main(int argc, char **argv)
{
    struct tracedec_error *error = NULL;
    if (!(session = tracedec_session_create())) {
        fputs("out of memory\n", stderr);
        return 2;
    }
    for (int i = 1; i < argc && !error; i++) {
        if (strcmp(argv[i], "move") != 0)
            error = obey(argv[i]);
        else if ((i += 2) >= argc || rename(argv[i - 1], argv[i]) != 0)
            abort();
    }
    int status = error ? 2 : 0;
    if (error)
        fprintf(stderr, "%s\n", tracedec_error_message(error));
    tracedec_error_destroy(error);
    tracedec_feedback_destroy(feedback);
    tracedec_session_destroy(session);
    return status;
}
