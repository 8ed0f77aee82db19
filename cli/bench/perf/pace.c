/* Cuts a measurement into batches. */
#include "bench/perf/pace.h"

#include <math.h>

#define BATCH_SECONDS 0.02
#define LONGEST_BATCH_SECONDS 0.25
#define ROUND_TRIPS 50
#define WARM_UP_SECONDS 0.03
/* Stable: the mean of at least this many batches has a relative standard error below this. */
#define STABLE_BATCHES 8
#define STABLE_ERROR 0.01

enum { GROWTH = 8, LARGEST_BATCH = 1 << 24 };

struct pace pace_start(long count, double duration, double budget)
{
    bool unlimited = count == 0 && duration == 0;

    return (struct pace){.count = count,
                         .duration = unlimited ? budget : duration,
                         .until_stable = unlimited,
                         .batch = 1,
                         .shortest = INFINITY};
}

static bool is_stable(const struct pace *pace)
{
    double batches = (double)pace->batches;

    if (batches < STABLE_BATCHES)
        return false;
    double mean = pace->rate_sum / batches;
    double variance = pace->rate_squares / batches - mean * mean;
    return variance / (batches - 1) < pow(STABLE_ERROR * mean, 2);
}

long pace_next(const struct pace *pace)
{
    long left = pace->count - pace->messages;

    if (pace_fraction(pace) >= 1 || (pace->until_stable && is_stable(pace)))
        return 0;
    return pace->count && left < pace->batch ? left : pace->batch;
}

void pace_record(struct pace *pace, long messages, double seconds)
{
    double rate = (double)messages / fmax(seconds, 1e-9);

    pace->shortest = fmin(pace->shortest, seconds);
    /* A batch ends with a round trip, which on a long path must stay a small part of it. */
    double length = fmax(BATCH_SECONDS, fmin(ROUND_TRIPS * pace->shortest, LONGEST_BATCH_SECONDS));
    pace->batch =
        (long)fmax(1, fmin(rate * length, fmin((double)messages * GROWTH, LARGEST_BATCH)));
    if (!pace->warm) {
        pace->warming += seconds;
        pace->warm = pace->warming >= WARM_UP_SECONDS;
        return;
    }
    pace->messages += messages;
    pace->seconds += seconds;
    pace->batches++;
    pace->rate_sum += rate;
    pace->rate_squares += rate * rate;
}

double pace_fraction(const struct pace *pace)
{
    return fmin(1, fmax(pace->count ? (double)pace->messages / (double)pace->count : 0,
                        pace->duration > 0 ? pace->seconds / pace->duration : 0));
}
