/* Cuts a measurement into batches, and decides when it has gone on for long enough. Between batches
 * there is time to show progress and to notice a signal. It does no I/O. */
#ifndef WIREUP_CLI_BENCH_PERF_PACER_H
#define WIREUP_CLI_BENCH_PERF_PACER_H

#include "common/common.h"

struct pacer {
    long count; /* the limits: messages and seconds, or 0 */
    double duration;
    bool until_stable; /* may end before `duration` */

    /* The caller may lower these: */
    double warm_up;       /* seconds of batches that do not count */
    double longest_batch; /* in seconds */
    double growth;        /* the most by which one batch exceeds the one before, as a factor */

    bool warm;       /* batches count from now on */
    long batch;      /* messages in the next one */
    double warming;  /* seconds so far */
    double shortest; /* of any batch: about one round trip */
    long messages, batches;
    double seconds;
    double rate_sum, rate_squares; /* over the batches */
};

/* With neither `count` nor `duration`, it ends when the rate is stable, or after `budget`. */
struct pacer pacer_start(long count, double duration, double budget);

/* The number of messages for the next batch, or 0 at the end. */
long pacer_next(const struct pacer *pacer);

void pacer_record(struct pacer *pacer, long messages, double seconds);

/* From 0 to 1. */
double pacer_fraction(const struct pacer *pacer);

#endif
