/* The ring reader against a thread that writes as the kernel does. Run it under ThreadSanitizer. */
#include <pthread.h>
#include <sched.h>

#include "sources/live/ring.h"
#include "tests/unit/unit.h"

enum {
    SIZE = 64,
    TOTAL = 5000,
};

static u8 bytes[SIZE];
static u64 head, tail;
static const struct td_ring ring = {bytes, SIZE, &head, &tail};

static void *produce(void *overwrites)
{
    for (u64 at = 0; at < TOTAL; at++) {
        while (!overwrites && at - __atomic_load_n(&tail, __ATOMIC_ACQUIRE) == SIZE)
            sched_yield();
        bytes[at % SIZE] = (u8)(at % 251);
        if (at % 7 == 0 || at == TOTAL - 1)
            __atomic_store_n(&head, at + 1, __ATOMIC_RELEASE);
    }
    return NULL;
}

static void check(bool overwrites)
{
    pthread_t thread;
    struct td_buffer out = {0};
    u64 first = overwrites ? TOTAL - SIZE : 0;
    head = tail = 0;
    require(pthread_create(&thread, NULL, produce, overwrites ? bytes : NULL) == 0);
    if (overwrites)
        pthread_join(thread, NULL);
    for (u64 next; (next = first + out.size) < TOTAL; sched_yield())
        require(td_ring_take(&ring, &out) == next);
    if (!overwrites)
        pthread_join(thread, NULL);
    for (size_t i = 0; i < out.size; i++)
        require((u8)out.data[i] == (first + i) % 251);
    td_buffer_deinit(&out);
}

TEST(wraps_and_fills)
{
    check(false);
}

TEST(is_overwritten)
{
    check(true);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(wraps_and_fills),
                                       cmocka_unit_test(is_overwritten)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
