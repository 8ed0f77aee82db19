/* A ping-pong or a stream between two ranks, for one size of message. The initiator starts and
 * times it, and the other rank responds. */
#ifndef WIREUP_CLI_BENCH_PERF_TRANSFER_H
#define WIREUP_CLI_BENCH_PERF_TRANSFER_H

#include "bench/coordinator/coordinator.h"
#include "bench/perf/histogram.h"

enum { WINDOW_MAX = 64 };

enum transfer_mode { TRANSFER_PING_PONG, TRANSFER_STREAM };

struct transfer {
    struct coordinator *coordinator;
    int peer;
    bool initiates; /* transfer_open sets it on rank 0; the caller may change it */
    enum transfer_mode mode;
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
    wu_remote *remote; /* the peer's */
    wu_request *requests[WINDOW_MAX];

    uint64_t sequence; /* of the next message */
    long corrupt;      /* messages that arrived here wrong */
};

/* These return 0 or a negative errno. Call transfer_close even if transfer_open fails. */
int transfer_open(struct transfer *transfer, struct coordinator *coordinator, int peer, size_t size,
                  const struct test_options *options, enum transfer_mode mode);

/* Why transfer_open or transfer_take_key failed. */
const char *transfer_error(int rc);

/* Breaks the path if an operation is unfinished. Harmless on all zeros. */
void transfer_close(struct transfer *transfer);

/* The key to this side's memory, which the peer must take before a run. Empty for sends. */
struct bytes transfer_key(const struct transfer *transfer);
int transfer_take_key(struct transfer *transfer, const struct bytes *key);

/* Both sides call it with the same count. On the initiator it sets the time taken, and a ping-pong
 * adds each message's latency to `latencies`. */
int transfer_run(struct transfer *transfer, long count, double *seconds,
                 struct histogram *latencies);

#endif
