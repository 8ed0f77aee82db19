/* Collects each host's inventory, at the end of a pair matrix. */
#ifndef WIREUP_CLI_BENCH_MATRIX_SURVEY_H
#define WIREUP_CLI_BENCH_MATRIX_SURVEY_H

#include "bench/coordinator/coordinator.h"

/* Of this network namespace, since it was made. */
struct tcp_counts {
    int64_t segments, retransmitted;
};

struct tcp_counts survey_count_tcp(void);

/* Fills the result's inventory. `before` is from the start of the test. */
void survey_collect(struct coordinator *coordinator, struct tcp_counts before,
                    struct result *result);

/* The other ranks' answer to ORDER_INVENTORY. */
void survey_reply(struct coordinator *coordinator, struct tcp_counts before, int first_port);

#endif
