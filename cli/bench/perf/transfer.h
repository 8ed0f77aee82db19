/* The transfers of `perf`, between a leader and one partner, for one size of message. */
#ifndef WIREUP_CLI_BENCH_PERF_TRANSFER_H
#define WIREUP_CLI_BENCH_PERF_TRANSFER_H

#include "bench/coordinator/coordinator.h"
#include "bench/perf/histogram.h"
#include "options/options.h"

enum { WINDOW_MAX = 64 };

struct transfer {
    struct coordinator *coordinator;
    int peer;
    bool initiates; /* at first, if this is rank 0 */
    size_t size;
    enum operation operation;
    bool verify;
    int window;     /* operations in flight */
    double seconds; /* the limit for any one of them */

    /* Each holds `window` slots `stride` apart. Unless verifying, they are all one. */
    char *out, *in;
    size_t stride;
    void *memory;      /* for sends */
    wu_region *region; /* for one-sided operations, instead */
    wu_remote *remote; /* the partner's */
    wu_request *requests[WINDOW_MAX];

    uint64_t sequence; /* of the next message */
    long corrupt;      /* messages that arrived here wrong */
};

/* These return 0 or a negative errno. Call transfer_close even if transfer_open fails. */
int transfer_open(struct transfer *transfer, struct coordinator *coordinator, int peer, size_t size,
                  const struct test_options *options, bool streams);

/* Why transfer_open or transfer_take_key failed. */
const char *transfer_error(int rc);

/* Breaks the path if an operation is unfinished. Harmless on all zeros. */
void transfer_close(struct transfer *transfer);

/* The key to this side's memory, as an array of bytes; and taking the other side's. */
json_t *transfer_key(const struct transfer *transfer);
int transfer_take_key(struct transfer *transfer, const json_t *key);

/* Streams messages, or plays ping-pong. Both sides call it with the same count. On the leader, it
 * sets the time taken, and ping-pong adds each message's latency to `latencies`. */
int transfer_run(struct transfer *transfer, bool streams, long count, double *seconds,
                 struct histogram *latencies);

#endif
