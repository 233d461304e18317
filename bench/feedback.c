/*
 * Drives the fuzzing API, for benchmarks and tests: feedback [--OPTION[=VALUE] | FILE | +]...
 *
 * Each file is one run's trace, and gets a line: new edges, gaps, flags, and the seconds that it
 * took, with the set-up if it is a decoder's first. A plus begins another decoder, with options of
 * its own, on the same bitmap. That has 1 MiB, or after --small-bitmap the 64 KiB usual in fuzzers.
 */
#include <inttypes.h>
#include <string.h>

#include <tracedec.h>

#include "bench/driver.h"

static unsigned char bitmap[1 << 20];
static size_t bitmap_size = sizeof(bitmap);

struct decoder {
    struct tracedec_session *session;
    struct tracedec_feedback *feedback;
};

static struct tracedec_error *run(struct decoder *decoder, const char *path)
{
    size_t size;
    void *trace = load(path, &size);
    struct tracedec_feedback_result result = {sizeof(result)};
    struct tracedec_error *error = NULL;
    double start = now();
    if (!decoder->feedback)
        error = tracedec_feedback_create(decoder->session, bitmap, bitmap_size, &decoder->feedback);
    if (!error)
        error = tracedec_feedback_decode(decoder->feedback, trace, size, &result);
    if (!error)
        printf("%" PRIu64 " %" PRIu64 " %" PRIu32 " %.6f\n", result.new_edges, result.gaps,
               result.flags, now() - start);
    for (size_t i = 0; tracedec_session_problem(decoder->session, i); i++)
        fprintf(stderr, "%s\n", tracedec_session_problem(decoder->session, i));
    free(trace);
    return error;
}

static void close_decoder(struct decoder *decoder)
{
    tracedec_feedback_destroy(decoder->feedback);
    tracedec_session_destroy(decoder->session);
    *decoder = (struct decoder){0};
}

int main(int argc, char **argv)
{
    struct decoder decoder = {0};
    struct tracedec_error *error = NULL;
    memset(bitmap, 0, sizeof(bitmap)); /* so that its pages exist */
    for (int i = 1; i < argc && !error; i++) {
        if (!decoder.session && !(decoder.session = tracedec_session_create()))
            return 2;
        char *value = strchr(argv[i], '=');
        if (strcmp(argv[i], "+") == 0) {
            close_decoder(&decoder);
        } else if (strcmp(argv[i], "--small-bitmap") == 0) {
            bitmap_size = 1 << 16;
        } else if (strncmp(argv[i], "--", 2) != 0) {
            error = run(&decoder, argv[i]);
        } else {
            if (value)
                *value++ = 0;
            error = tracedec_session_set(decoder.session, argv[i] + 2, value);
        }
    }
    close_decoder(&decoder);
    if (!error)
        return 0;
    fprintf(stderr, "%s\n", tracedec_error_message(error));
    tracedec_error_destroy(error);
    return 2;
}
