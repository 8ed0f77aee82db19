/* Times, in bins of equal width within each power of two of nanoseconds. */
#include "bench/perf/histogram.h"

#include <math.h>

enum { STEPS = 1 << HISTOGRAM_STEP_BITS };

static size_t bin_of(uint64_t nanoseconds)
{
    int shift = 63 - HISTOGRAM_STEP_BITS - __builtin_clzll(nanoseconds | STEPS);

    return (size_t)shift * STEPS + (size_t)(nanoseconds >> shift);
}

static double middle_of(size_t bin)
{
    size_t shift = bin < STEPS ? 0 : bin / STEPS - 1;

    return ldexp((double)(bin - shift * STEPS) + 0.5, (int)shift) / 1e9;
}

void histogram_add(struct histogram *histogram, double time)
{
    if (histogram->count++ == 0 || time < histogram->min)
        histogram->min = time;
    if (time > histogram->max)
        histogram->max = time;
    histogram->sum += time;
    histogram->bins[bin_of((uint64_t)(time * 1e9))]++;
}

double histogram_quantile(const struct histogram *histogram, double fraction)
{
    double wanted = fraction * (double)histogram->count;
    uint64_t seen = histogram->bins[0];
    size_t bin = 0;

    while ((double)seen < wanted && bin + 1 < HISTOGRAM_BINS)
        seen += histogram->bins[++bin];
    return fmin(fmax(middle_of(bin), histogram->min), histogram->max);
}
