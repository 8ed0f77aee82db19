/* The data path: posting work and reaping completions. */
#ifndef WIREUP_TOOLS_PERFTEST_TRAFFIC_H
#define WIREUP_TOOLS_PERFTEST_TRAFFIC_H

#include "perftest/link.h"

/* One pass over one size: `count` messages on each lane, or with UNSET, the plan's duration. */
struct pass {
    long size, count;
};

struct reaped {
    unsigned sent, received;
};

/* Posts the receives. With multicast, waits until the network forwards the group. */
void traffic_prepare(struct link *link);
void traffic_set_size(struct link *link, long size);

/* Whether the lane has slots, and the other side receives, for this many. */
bool traffic_has_room(struct link *link, struct lane *lane, long count);

/* The final message of a `last` list is always signalled. */
void traffic_post(struct link *link, struct lane *lane, long count, bool last);
struct reaped traffic_reap(struct link *link);

/* Call when a loop has nothing to do. Returns true about once a millisecond, when the caller should
 * look at the clock and at its peers, and then call traffic_check. */
bool traffic_idle(struct link *link);

/* Any call on the job may take the QPs away: gives up if one has. */
void traffic_check(const struct link *link);

/* As traffic_idle, for a loop that expects no note. */
bool traffic_wait(struct link *link);

/* Waits for everything that was posted. */
void traffic_drain(struct link *link);

/* What this side has to show for the pass. The peers' own figures are left in their notes. */
struct figures bandwidth_measure(struct link *link, struct pass pass);

/* On the client, `samples` gets `count` times in microseconds. */
struct figures latency_measure(struct link *link, struct pass pass, double *samples);
void latency_sort(double *samples, long count);

#endif
