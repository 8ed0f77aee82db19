/* One rank's streams in `perf incast` or `perf alltoall`, for one size of message. */
#ifndef WIREUP_CLI_BENCH_PERF_STREAMS_H
#define WIREUP_CLI_BENCH_PERF_STREAMS_H

#include "bench/coordinator/coordinator.h"

struct streams;

/* What became of one rank's streams. */
struct streams_outcome {
    int64_t messages; /* of this rank's, as their receivers counted them */
    double seconds;   /* for which they counted; 0 if none did */
    long corrupt;     /* messages that arrived here wrong */
    int failed_with;  /* the lowest rank with which a stream failed, or NONE */
};

/* Opens the paths to all ranks but those that are `lost`, and posts the receives. With `incast`,
 * only rank 0 receives. NULL if there is too little memory. */
struct streams *streams_open(struct coordinator *coordinator, const struct test_options *options,
                             size_t size, struct rank_list lost, bool incast);

/* Seconds that a run may take, beyond the coordinator's limit. */
double streams_seconds(const struct test_options *options, size_t size, int ranks);

/* Runs them, and frees them. */
struct streams_outcome streams_run(struct streams *streams);

/* Frees streams that will not run. Accepts NULL. */
void streams_close(struct streams *streams);

#endif
