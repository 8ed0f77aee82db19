/* The search of --find-rate for the highest rate without loss. It does no I/O. */
#ifndef WIREUP_CLI_BENCH_PERF_RATE_SEARCH_H
#define WIREUP_CLI_BENCH_PERF_RATE_SEARCH_H

#include "common/common.h"

/* Set `rate` to the most to try, or 0 for flat out, and zero the rest. Rates are in datagrams a
 * second. */
struct rate_search {
    double rate;      /* of the next trial */
    double good, bad; /* the highest that passed and the lowest that failed, or 0 */
    int trials;
    bool over;
};

/* Records a trial: what the senders managed, and what the worst receiver got. */
void rate_search_record(struct rate_search *search, bool passed, double sent, double delivered);

#endif
