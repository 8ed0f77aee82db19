/* Times, in constant memory however long the run. Quantiles are right to 0.2%, or to 1 ns. */
#ifndef WIREUP_CLI_BENCH_PERF_HISTOGRAM_H
#define WIREUP_CLI_BENCH_PERF_HISTOGRAM_H

#include "common/common.h"

enum { HISTOGRAM_STEP_BITS = 8, HISTOGRAM_BINS = 57 << HISTOGRAM_STEP_BITS };

/* All zeros is empty. Times are in seconds. */
struct histogram {
    uint64_t count;
    double sum, min, max;
    uint64_t bins[HISTOGRAM_BINS];
};

void histogram_add(struct histogram *histogram, double time);

/* The least time that this fraction of the samples does not exceed. */
double histogram_quantile(const struct histogram *histogram, double fraction);

#endif
