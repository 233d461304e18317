/* cmocka, and what the unit tests share. */
#ifndef TD_UNIT_H
#define TD_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#define TEST(name) static void name(void **state __attribute__((unused)))

/* assert_true(), but the compiler and the analyzer know that a failure does not return. */
#define require(condition)                                                                         \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fail_msg("%s", #condition);                                                            \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

/* A number below `limit`, from a sequence that is the same in every run. */
static inline uint64_t random_below(uint64_t limit)
{
    static uint64_t seed;
    seed = seed * 6364136223846793005U + 1442695040888963407U;
    return (seed >> 33) % limit;
}

#endif
