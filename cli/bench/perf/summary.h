/* Judges the figures of `perf lat` and `perf bw`. */
#ifndef WIREUP_CLI_BENCH_PERF_SUMMARY_H
#define WIREUP_CLI_BENCH_PERF_SUMMARY_H

#include "options/options.h"
#include "result/result.h"

/* From a row for each pair and size, adds a result for each size, which is its slowest pair's, and
 * a finding for each row that misses a threshold. */
void summary_report(const json_t *rows, const struct test_options *options, struct report *report);

#endif
