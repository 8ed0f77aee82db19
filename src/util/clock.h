/* Monotonic time, in nanoseconds. */
#ifndef WIREUP_UTIL_CLOCK_H
#define WIREUP_UTIL_CLOCK_H

#include <stdint.h>
#include <time.h>

#define MICROSECOND INT64_C(1000)
#define MILLISECOND INT64_C(1000000)
#define SECOND INT64_C(1000000000)
#define NEVER INT64_MAX

static inline int64_t clock_read(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

static inline int64_t clock_now(void)
{
    return clock_read(CLOCK_MONOTONIC);
}

/* Changes every few milliseconds, and costs a fifth of clock_now. */
static inline int64_t clock_tick(void)
{
    return clock_read(CLOCK_MONOTONIC_COARSE);
}

/* `span` may be NEVER. */
static inline int64_t clock_after(int64_t span)
{
    return span == NEVER ? NEVER : clock_now() + span;
}

static inline int64_t earlier(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t later(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static inline double in_seconds(int64_t span)
{
    return (double)span / (double)SECOND;
}

#endif
