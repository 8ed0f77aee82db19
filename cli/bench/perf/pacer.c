/* Cuts a measurement into batches. */
#include "bench/perf/pacer.h"

#include <math.h>

#define BATCH_SECONDS 0.02
#define LONGEST_BATCH_SECONDS 0.25
#define ROUND_TRIPS 50
#define WARM_UP_SECONDS 0.03
/* Stable: the mean of at least this many batches has a relative standard error below this. */
#define STABLE_BATCHES 8
#define STABLE_ERROR 0.01

enum { GROWTH = 8, LARGEST_BATCH = 1 << 24 };

struct pacer pacer_start(long count, double duration, double budget)
{
    bool unlimited = count == 0 && duration == 0;

    return (struct pacer){.count = count,
                          .duration = unlimited ? budget : duration,
                          .until_stable = unlimited,
                          .warm_up = WARM_UP_SECONDS,
                          .longest_batch = LONGEST_BATCH_SECONDS,
                          .growth = GROWTH,
                          .batch = 1,
                          .shortest = INFINITY};
}

static bool is_stable(const struct pacer *pacer)
{
    double batches = (double)pacer->batches;

    if (batches < STABLE_BATCHES)
        return false;
    double mean = pacer->rate_sum / batches;
    double variance = pacer->rate_squares / batches - mean * mean;
    return variance / (batches - 1) < pow(STABLE_ERROR * mean, 2);
}

long pacer_next(const struct pacer *pacer)
{
    long left = pacer->count - pacer->messages;

    if (pacer_fraction(pacer) >= 1 || (pacer->until_stable && is_stable(pacer)))
        return 0;
    return pacer->count && left < pacer->batch ? left : pacer->batch;
}

void pacer_record(struct pacer *pacer, long messages, double seconds)
{
    double rate = (double)messages / fmax(seconds, 1e-9);

    pacer->shortest = fmin(pacer->shortest, seconds);
    /* A batch ends with a round trip, which on a long path must stay a small part of it. */
    double length = fmin(fmax(BATCH_SECONDS, ROUND_TRIPS * pacer->shortest), pacer->longest_batch);
    pacer->batch =
        (long)fmax(1, fmin(rate * length, fmin((double)messages * pacer->growth, LARGEST_BATCH)));
    if (!pacer->warm) {
        pacer->warming += seconds;
        pacer->warm = pacer->warming >= pacer->warm_up;
        return;
    }
    pacer->messages += messages;
    pacer->seconds += seconds;
    pacer->batches++;
    pacer->rate_sum += rate;
    pacer->rate_squares += rate * rate;
}

double pacer_fraction(const struct pacer *pacer)
{
    return fmin(1, fmax(pacer->count ? (double)pacer->messages / (double)pacer->count : 0,
                        pacer->duration > 0 ? pacer->seconds / pacer->duration : 0));
}
