/* cmocka, and random schedules that can be replayed from their seed. */
#ifndef WIREUP_TESTS_UNIT_H
#define WIREUP_TESTS_UNIT_H

#include "util/error.h"

#undef fail /* cmocka has its own */

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define TEST(name) static void name(void **state __attribute__((unused)))

static uint64_t seed, random_state;

/* Like assert_true, but names the seed. The abort is for analysers, which miss cmocka's longjmp. */
#define EXPECT(condition)                                                                 \
    do {                                                                                  \
        if (!(condition)) {                                                               \
            fail_msg("%s (replay with SEED=%llu)", #condition, (unsigned long long)seed); \
            abort();                                                                      \
        }                                                                                 \
    } while (0)

#define EXPECT_TEXT(part)                                        \
    do {                                                         \
        if (!strstr(error_text(), part))                         \
            fail_msg("\"%s\" lacks \"%s\"", error_text(), part); \
    } while (0)

/* A number in [0, limit), from splitmix64. */
static inline size_t below(size_t limit)
{
    uint64_t z = random_state += UINT64_C(0x9e3779b97f4a7c15);

    z = (z ^ z >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    z = (z ^ z >> 27) * UINT64_C(0x94d049bb133111eb);
    return (z ^ z >> 31) % limit;
}

/* Runs `count` schedules, twenty times as many with LONG=yes, or only the one that SEED names. */
static inline void for_seeds(uint64_t count, void (*schedule)(void))
{
    const char *only = getenv("SEED"), *longer = getenv("LONG");
    uint64_t first = only ? strtoull(only, NULL, 10) : 1;

    count = only ? 1 : longer && strcmp(longer, "yes") == 0 ? 20 * count : count;
    for (seed = first; seed < first + count; seed++) {
        random_state = seed << 32;
        schedule();
    }
}

#endif
