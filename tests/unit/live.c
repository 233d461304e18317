/* A made-up sysfs tree, and feedback from the real kernel with a software event. */
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sources/live/live.h"
#include "tests/unit/unit.h"

TEST(terms_follow_the_formats)
{
    static const char *const tree[][2] = {
        {"intel_pt"},
        {"intel_pt/format"},
        {"intel_pt/type", "8\n"},
        {"intel_pt/format/tsc", "config:10\n"},
        {"intel_pt/format/split", "config2:0-1,8\n"},
    };
    char root[] = "/tmp/tracedec-XXXXXX";
    require(mkdtemp(root) && chdir(root) == 0);
    for (size_t i = 0; i < td_count_of(tree); i++) {
        FILE *file = tree[i][1] ? fopen(tree[i][0], "w") : NULL;
        require(file ? fputs(tree[i][1], file) >= 0 && !fclose(file) : !mkdir(tree[i][0], 0700));
    }
    struct td_pmu pmu;
    require(!td_pmu_choose(&pmu, root, NULL));
    require(pmu.attr.type == 8 && pmu.attr.config == 1 << 10 && pmu.attr.exclude_kernel);
    require(!td_pmu_choose(&pmu, root, "intel_pt/tsc=0,split=5/k"));
    require(!pmu.attr.config && pmu.attr.config2 == 0x101 && pmu.attr.exclude_user);
    td_error *error = td_pmu_choose(&pmu, root, "intel_pt/split=8/");
    require(error && strstr(tracedec_error_message(error), "too few bits"));
    tracedec_error_destroy(error);
    for (size_t i = td_count_of(tree); i--;)
        require(remove(tree[i][0]) == 0);
    require(chdir("/") == 0 && rmdir(root) == 0);
}

TEST(a_ring_too_small_is_lost_and_not_fatal)
{
    u8 bitmap[64] = {0};
    struct tracedec_feedback *feedback;
    struct tracedec_session *session = tracedec_session_create();
    require(session && !tracedec_session_set(session, "record", "cpu-clock"));
    require(!tracedec_feedback_create(session, bitmap, sizeof(bitmap), &feedback));
    td_error *error = tracedec_feedback_attach(feedback, getpid());
    bool refused = error;
    for (int run = 0; run < 3 && !refused; run++) {
        struct tracedec_feedback_result result = {sizeof(result)};
        require(!tracedec_session_set(session, "mmap-pages", run == 1 ? "1" : "128"));
        require(!tracedec_feedback_attach(feedback, getpid()));
        require(!tracedec_feedback_enable(feedback));
        require(!tracedec_feedback_collect(feedback, &result));
        require(!tracedec_feedback_reset(feedback));
        if (run != 1 || sysconf(_SC_PAGESIZE) == 4096) /* no room for the longest record */
            assert_int_equal(result.flags & TRACEDEC_FEEDBACK_LOST, run == 1);
    }
    if (error)
        tracedec_error_destroy(error);
    tracedec_feedback_destroy(feedback);
    tracedec_session_destroy(session);
    if (refused)
        skip();
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(terms_follow_the_formats),
                                       cmocka_unit_test(a_ring_too_small_is_lost_and_not_fatal)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
