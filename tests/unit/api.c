/* The public API, through the shared library, on testdata/branch-fault. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <tracedec.h>

#include "tests/unit/unit.h"

#define CASE "testdata/branch-fault/"

static struct tracedec_session *open_case(const char *symfs)
{
    struct tracedec_session *session = tracedec_session_create();
    require(session);
    assert_null(tracedec_session_set(session, "input", CASE "perf.data"));
    assert_null(tracedec_session_set(session, "symfs", symfs));
    assert_null(tracedec_session_set(session, "vmlinux", CASE "vmlinux"));
    return session;
}

static void expect_error(struct tracedec_error *error, enum tracedec_error_code code,
                         const char *words)
{
    require(error);
    assert_int_equal(tracedec_error_code(error), code);
    assert_non_null(strstr(tracedec_error_message(error), words));
    tracedec_error_destroy(error);
}

static void read_text(FILE *file, char *text, size_t size)
{
    require(file);
    rewind(file);
    text[fread(text, 1, size - 1, file)] = 0;
    fclose(file);
}

struct listing {
    FILE *lines;
    unsigned branches, instructions, missing_images;
};

/* Writes the records in the form of truth.txt. */
static int list_batch(void *arg, const struct tracedec_batch *batch)
{
    static const char *const kinds[TRACEDEC_KIND_GAP + 1] = {[TRACEDEC_KIND_CALL] = "call",
                                                             [TRACEDEC_KIND_RETURN] = "return",
                                                             [TRACEDEC_KIND_JCC] = "jcc",
                                                             [TRACEDEC_KIND_JMP] = "jmp",
                                                             [TRACEDEC_KIND_INT] = "int",
                                                             [TRACEDEC_KIND_IRET] = "iret",
                                                             [TRACEDEC_KIND_TRACE_START] =
                                                                 "tr strt"};
    struct listing *listing = arg;
    for (size_t i = 0; i < batch->count; i++) {
        const struct tracedec_record *record =
            (const void *)((const char *)batch->records + i * batch->stride);
        listing->instructions += record->instructions;
        listing->missing_images +=
            record->kind == TRACEDEC_KIND_GAP && record->gap_reason == TRACEDEC_GAP_NO_IMAGE;
        if (record->kind > TRACEDEC_KIND_GAP || !kinds[record->kind])
            continue;
        listing->branches++;
        fprintf(listing->lines, "%d %s%s %" PRIx64 " %" PRIx64 "\n", batch->tid,
                record->flags & TRACEDEC_RECORD_ENDS_TRACE ? "tr end " : "", kinds[record->kind],
                record->from, record->to);
    }
    return 0;
}

static void expect_truth(struct tracedec_session *session)
{
    char expected[4096];
    char found[4096];
    struct listing listing = {tmpfile()};
    require(listing.lines);
    assert_null(tracedec_session_read(session, list_batch, &listing));
    fprintf(listing.lines, "# branches %u\n# instructions %u\n", listing.branches,
            listing.instructions);
    read_text(listing.lines, found, sizeof(found));
    read_text(fopen(CASE "truth.txt", "r"), expected, sizeof(expected));
    assert_string_equal(found, expected);
    assert_int_equal(tracedec_session_outcome(session), TRACEDEC_OUTCOME_RESULT);
    assert_null(tracedec_session_problem(session, 0));
}

static int stop_reading(void *calls, const struct tracedec_batch *batch)
{
    (void)batch;
    return ++*(int *)calls;
}

TEST(callback_can_stop_and_the_next_run_gives_the_truth)
{
    struct tracedec_session *session = open_case(CASE "symfs");
    int calls = 0;
    expect_error(tracedec_session_read(session, stop_reading, &calls), TRACEDEC_ERROR_STOPPED, "");
    assert_int_equal(calls, 1);
    expect_truth(session);
    tracedec_session_destroy(session);
}

TEST(a_smaller_structure_is_filled_in_only_as_far_as_its_size)
{
    struct tracedec_session *session = open_case("testdata");
    struct tracedec_reader *reader;
    const struct tracedec_batch *batch;
    assert_null(tracedec_reader_open(session, TRACEDEC_READ_STACKS, &reader));
    struct tracedec_caller caller = {offsetof(struct tracedec_caller, cause), .kind = 99};
    do
        assert_null(tracedec_reader_next(reader, &batch));
    while (batch && !tracedec_batch_caller(batch, 0, &caller));
    assert_true(caller.address && caller.kind == 99);
    expect_error(tracedec_session_protect(session, "out"), TRACEDEC_ERROR_USAGE, "reader");
    assert_null(tracedec_reader_close(reader));

    struct tracedec_problem problem = {offsetof(struct tracedec_problem, cure), .count = 99};
    require(tracedec_session_problem_at(session, 0, &problem));
    assert_string_equal(problem.file, "/usr/bin/demo");
    assert_true(!problem.cure && problem.count == 99);
    tracedec_session_destroy(session);
}

TEST(feedback_is_refused_while_its_session_has_a_reader)
{
    struct tracedec_session *session = open_case("testdata");
    struct tracedec_feedback *feedback;
    struct tracedec_feedback_result result = {.size = sizeof(result)};
    struct tracedec_reader *reader;
    uint8_t bitmap[64];
    assert_null(tracedec_feedback_create(session, bitmap, sizeof(bitmap), &feedback));
    assert_null(tracedec_reader_open(session, 0, &reader));
    expect_error(tracedec_feedback_decode(feedback, "", 0, &result), TRACEDEC_ERROR_USAGE,
                 "reader");
    assert_null(tracedec_reader_close(reader));
    assert_null(tracedec_feedback_decode(feedback, "", 0, &result));
    tracedec_feedback_destroy(feedback);
    tracedec_session_destroy(session);
}

static int stop_watching(void *arg, uint64_t done, uint64_t total)
{
    (void)arg;
    assert_true(total && done <= total);
    return 1;
}

TEST(progress_callback_can_stop)
{
    struct tracedec_session *session = open_case(CASE "symfs");
    struct listing listing = {tmpfile()};
    require(listing.lines);
    tracedec_session_set_progress(session, stop_watching, NULL);
    expect_error(tracedec_session_read(session, list_batch, &listing), TRACEDEC_ERROR_STOPPED, "");
    fclose(listing.lines);
    tracedec_session_destroy(session);
}

TEST(missing_image_is_a_gap_and_a_problem_in_its_own_session_only)
{
    struct tracedec_session *lacking = open_case("testdata");
    struct tracedec_session *whole = open_case(CASE "symfs");
    struct listing listing = {tmpfile()};
    require(listing.lines);
    assert_null(tracedec_session_set(lacking, "strict", NULL));
    assert_null(tracedec_session_read(lacking, list_batch, &listing));
    expect_truth(whole);
    assert_true(listing.missing_images && listing.branches);
    assert_int_equal(tracedec_session_outcome(lacking), TRACEDEC_OUTCOME_OPEN);
    const char *problem = tracedec_session_problem(lacking, 0);
    assert_true(problem && strstr(problem, "no image for /usr/bin/demo"));
    assert_null(tracedec_session_problem(lacking, 1));
    fclose(listing.lines);
    tracedec_session_destroy(lacking);
    tracedec_session_destroy(whole);
}

TEST(output_goes_to_a_descriptor)
{
    struct tracedec_session *session = open_case(CASE "symfs");
    char fields[] = "ip,sym,addr";
    char text[4096];
    FILE *file = tmpfile();
    require(file);
    assert_null(tracedec_session_set(session, "fields", fields));
    memset(fields, 'x', strlen(fields));
    assert_null(tracedec_session_write(session, fileno(file)));
    read_text(file, text, sizeof(text));
    assert_non_null(strstr(text, "102c parse_config =>     aaaac0de2000 load_defaults\n"));
    expect_error(tracedec_session_write(session, -1), TRACEDEC_ERROR_OUTPUT, "");
    tracedec_session_destroy(session);
}

TEST(errors_have_a_code_and_a_safe_message)
{
    struct tracedec_session *session = tracedec_session_create();
    expect_error(tracedec_session_set(session, "colour", NULL), TRACEDEC_ERROR_USAGE, "--colour");
    expect_error(tracedec_session_set(session, "jobs", NULL), TRACEDEC_ERROR_USAGE, "needs");
    expect_error(tracedec_session_set(session, "ns", "1"), TRACEDEC_ERROR_USAGE, "no value");
    assert_null(tracedec_session_set(session, "input", "no\033such"));
    expect_error(tracedec_session_write(session, -1), TRACEDEC_ERROR_INPUT, "no\\x1bsuch");
    assert_int_equal(tracedec_session_outcome(session), TRACEDEC_OUTCOME_NOTHING);
    tracedec_session_destroy(session);
    tracedec_session_destroy(NULL);
}

TEST(options_have_help_and_differ_in_name_and_letter)
{
    const struct tracedec_option *option;
    assert_string_equal(tracedec_version(), PACKAGE_VERSION);
    assert_non_null(tracedec_option_at(0));
    for (size_t i = 0; (option = tracedec_option_at(i)); i++) {
        assert_true(*option->help && *option->group);
        for (size_t j = 0; j < i; j++) {
            assert_string_not_equal(option->name, tracedec_option_at(j)->name);
            assert_true(!option->letter || option->letter != tracedec_option_at(j)->letter);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(callback_can_stop_and_the_next_run_gives_the_truth),
        cmocka_unit_test(a_smaller_structure_is_filled_in_only_as_far_as_its_size),
        cmocka_unit_test(feedback_is_refused_while_its_session_has_a_reader),
        cmocka_unit_test(progress_callback_can_stop),
        cmocka_unit_test(missing_image_is_a_gap_and_a_problem_in_its_own_session_only),
        cmocka_unit_test(output_goes_to_a_descriptor),
        cmocka_unit_test(errors_have_a_code_and_a_safe_message),
        cmocka_unit_test(options_have_help_and_differ_in_name_and_letter),
    };
    const char *root = getenv("srcdir"); /* from make check */
    if (root && chdir(root) != 0)
        return EXIT_FAILURE;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
