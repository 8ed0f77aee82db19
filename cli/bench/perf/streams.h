/* One rank's part in `perf incast` or `perf alltoall`, for one size of message. */
#ifndef WIREUP_CLI_BENCH_PERF_STREAMS_H
#define WIREUP_CLI_BENCH_PERF_STREAMS_H

#include "bench/coordinator/coordinator.h"
#include "options/options.h"

struct flood;

/* Opens the paths to all ranks but those in the array `lost`, and posts its receives. With
 * `incast`, only rank 0 receives. NULL if there is too little memory. */
struct flood *flood_open(struct coordinator *coordinator, const struct test_options *options,
                         size_t size, const json_t *lost, bool incast);

/* Seconds that a run may take, beyond the team's limit. */
double flood_seconds(const struct test_options *options, size_t size, int ranks);

/* Runs it, and frees it. Returns an account: the "messages" of this rank that their receivers
 * counted, over "seconds", if any did; how many arrived here "corrupt"; and the lowest rank with
 * which it "failed", if any. */
json_t *flood_run(struct flood *flood);

/* Frees one that will not run. Accepts NULL. */
void flood_close(struct flood *flood);

#endif
