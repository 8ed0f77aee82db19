/* The data path: posting work and reaping completions. */
#ifndef WIREUP_TOOLS_PERFTEST_TRAFFIC_H
#define WIREUP_TOOLS_PERFTEST_TRAFFIC_H

#include "perftest/context.h"

/* One pass over one size: `count` messages on each lane, or with UNSET, the duration of -D. */
struct perftest_pass {
    long size, count;
};

struct reaped {
    unsigned sent, received;
};

/* Posts the receives. With multicast, waits until the network forwards the group. */
void traffic_prepare(struct perftest_context *ctx);
void traffic_set_size(struct perftest_context *ctx, long size);

/* Whether the lane has room for this many sends, and the other side has receives for them. */
bool traffic_has_room(struct perftest_context *ctx, struct perftest_lane *lane, long count);

/* The final message of a `last` list is always signalled. */
void traffic_post(struct perftest_context *ctx, struct perftest_lane *lane, long count, bool last);
struct reaped traffic_reap(struct perftest_context *ctx);

/* Call when a loop has nothing to do. Returns true about once a millisecond, when the caller should
 * look at the clock and at its peers, and then call traffic_check_qps. */
bool traffic_idle(struct perftest_context *ctx);

/* Any call on the job may take the QPs away: gives up if one has. */
void traffic_check_qps(const struct perftest_context *ctx);

/* As traffic_idle, for a loop that expects no control message. */
bool traffic_wait(struct perftest_context *ctx);

/* Waits for everything that was posted. */
void traffic_drain(struct perftest_context *ctx);

/* This side's result of the pass. Each remote side's own is left in its `message`. */
struct pass_result bandwidth_measure(struct perftest_context *ctx, struct perftest_pass pass);

/* On the client, `samples` gets `count` times in microseconds. */
struct pass_result latency_measure(struct perftest_context *ctx, struct perftest_pass pass,
                                   double *samples);
void latency_sort(double *samples, long count);

#endif
