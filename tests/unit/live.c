/* A thread's mappings, and attaching to one on the real kernel with a software event. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sources/live/thread.h"
#include "tests/unit/unit.h"

static const struct td_live_options clock_options = {.record = "cpu-clock", .mmap_pages = 1};

static void need_events(void)
{
    struct perf_event_attr attr = {PERF_TYPE_SOFTWARE, .exclude_kernel = 1, .exclude_hv = 1};
    int fd = td_live_open_one(attr, 0, -1, -1);
    if (fd < 0)
        skip();
    close(fd);
}

static const struct td_live_mapping *mapping_at(const struct td_mappings *mappings, u64 address)
{
    td_each (map, &mappings->all)
        if (map->start <= address && address < map->end)
            return map;
    return NULL;
}

TEST(later_mappings_cover_earlier_ones)
{
    static const char paths[][8] = {"//anon", "/a", "/b"};
    struct {
        size_t path;
        u64 offset;
    } truth[64] = {0};
    struct td_mappings mappings = {0};
    for (int round = 0; round < 3000; round++) {
        u64 start = random_below(60);
        u64 size = 1 + random_below(td_min(20, 64 - start));
        size_t path = random_below(3);
        u64 offset = start + random_below(2);
        u64 record[9] = {0, start, size, offset, [8] = td_load64(paths[path])};
        require(td_mappings_add_record(&mappings, td_cursor(record, sizeof(record))));
        for (u64 at = 0; at < td_count_of(truth); at++) {
            if (at - start < size) {
                truth[at].path = path;
                truth[at].offset = offset + at - start;
            }
            const struct td_live_mapping *map = mapping_at(&mappings, at);
            require(truth[at].path ? map && strcmp(map->path, paths[truth[at].path]) == 0 &&
                                         map->offset + at - map->start == truth[at].offset
                                   : !map);
        }
        require(mappings.all.count <= td_count_of(truth));
    }
    td_mappings_deinit(&mappings);
}

/* Pages of this program's file, to be mapped as code at addresses that nothing else gets. */
struct area {
    u8 *pages;
    size_t page_size, size;
    int fd;
};

static struct area reserve(size_t count)
{
    struct area area = {.page_size = (size_t)getpagesize()};
    area.size = count * area.page_size;
    area.pages = mmap(NULL, area.size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    area.fd = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
    require(area.pages != MAP_FAILED && area.fd >= 0);
    return area;
}

static u64 place(const struct area *area, size_t index, int protection)
{
    u8 *page = area->pages + index * area->page_size;
    require(mmap(page, area->page_size, protection, MAP_PRIVATE | MAP_FIXED, area->fd, 0) == page);
    return (uintptr_t)page;
}

static void release(const struct area *area)
{
    require(munmap(area->pages, area->size) == 0 && close(area->fd) == 0);
}

TEST(mappings_are_followed_and_stay_few)
{
    need_events();
    struct td_live_thread thread = {0};
    struct area area = reserve(3000);
    require(!td_live_thread_attach(&thread, &clock_options, getpid()));
    size_t at_first = thread.mappings.all.count;
    for (size_t run = 0; run < 3000; run++) {
        require(!td_live_thread_enable(&thread));
        u64 address = place(&area, run, PROT_READ | PROT_EXEC);
        place(&area, run, PROT_NONE);
        require(!td_live_thread_take(&thread) && !thread.lost);
        require(mapping_at(&thread.mappings, address));
        require(mapping_at(&thread.mappings, (uintptr_t)reserve));
        require(thread.mappings.all.count < 2 * at_first + 300);
    }
    release(&area);
    td_live_thread_deinit(&thread);
}

TEST(a_full_ring_loses_one_run_and_no_mapping)
{
    need_events();
    struct td_live_thread thread = {0};
    struct area area = reserve(1000);
    require(!td_live_thread_attach(&thread, &clock_options, getpid()));
    require(!td_live_thread_enable(&thread));
    u64 last = 0;
    for (size_t i = 0; i < 1000; i++)
        last = place(&area, i, PROT_READ | PROT_EXEC);
    require(!td_live_thread_take(&thread) && thread.lost && mapping_at(&thread.mappings, last));
    require(!td_live_thread_enable(&thread));
    place(&area, 0, PROT_READ | PROT_EXEC);
    require(!td_live_thread_take(&thread) && !thread.lost);
    release(&area);
    td_live_thread_deinit(&thread);
}

static void fails_with(td_error *error, const char *words)
{
    require(error && strstr(tracedec_error_message(error), words));
    tracedec_error_destroy(error);
}

TEST(a_child_is_counted_until_it_ends)
{
    need_events();
    int ends[2];
    require(pipe(ends) == 0);
    pid_t child = fork();
    if (child == 0) {
        close(ends[1]);
        _exit((int)read(ends[0], &child, 1));
    }
    u8 bitmap[64] = {0};
    struct tracedec_feedback *feedback;
    struct tracedec_feedback_result result = {sizeof(result)};
    struct tracedec_session *session = tracedec_session_create();
    require(child > 0 && session && !tracedec_session_set(session, "record", "cpu-clock"));
    require(!tracedec_feedback_create(session, bitmap, sizeof(bitmap), &feedback));
    require(!tracedec_feedback_attach(feedback, child) && !tracedec_feedback_enable(feedback));
    require(close(ends[0]) == 0 && close(ends[1]) == 0 && waitpid(child, NULL, 0) == child);
    require(!tracedec_feedback_collect(feedback, &result) && !tracedec_feedback_reset(feedback));
    if (result.flags == TRACEDEC_FEEDBACK_NO_COUNTERS)
        require(!result.instructions && !result.branches);
    else
        require(!result.flags && result.instructions > result.branches && result.branches);
    fails_with(tracedec_feedback_enable(feedback), "has ended");
    fails_with(tracedec_feedback_attach(feedback, INT32_MAX), "a running thread");
    fails_with(tracedec_feedback_attach(feedback, -1), "the ID of a thread");
    require(!tracedec_feedback_attach(feedback, 0) && !tracedec_feedback_enable(feedback));
    tracedec_feedback_destroy(feedback);
    tracedec_session_destroy(session);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(later_mappings_cover_earlier_ones),
                                       cmocka_unit_test(mappings_are_followed_and_stay_few),
                                       cmocka_unit_test(a_full_ring_loses_one_run_and_no_mapping),
                                       cmocka_unit_test(a_child_is_counted_until_it_ends)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
