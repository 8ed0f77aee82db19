/* Decides when the host at the other end of a TCP connection has been unreachable for peer_timeout.
 *
 * Silence alone does not show that, since the kernel tries ever more rarely and the network may
 * have come back since its last try. So a host is unreachable only when two tries, peer_timeout
 * apart, and all between them have gone unanswered. A try is a keepalive, a retransmission or a
 * window probe. The other host's kernel answers each, whatever its process is doing.
 *
 * Keepalives cover an idle connection. They stop while any byte is unsent or unacknowledged, and
 * the caller then runs liveness_check. TCP_USER_TIMEOUT cannot do that job: it also ends a
 * connection whose live peer keeps its window closed. */
#ifndef WIREUP_NET_LIVENESS_H
#define WIREUP_NET_LIVENESS_H

#include "util/clock.h"
#include "util/util.h"

#include <netinet/tcp.h>

#define NEIGHBOUR_RETRY SECOND /* ARP may drop a packet for this long after an outage */

/* All zeros at first. Times are of clock_now. */
struct liveness {
    int64_t checked_at;
    int64_t deadline;   /* a try from then on decides; 0 while all tries are answered */
    int64_t answer_due; /* for that try; 0 until it has been made */
    int tries;          /* unanswered, at the last check */
    int host_rto_max;   /* in ms; set while this connection has another */
};

struct liveness_result {
    bool silent; /* it has been tried again in vain, so another connection is worth dialling */
    bool unreachable;
    int64_t check_after;
    int64_t rto_max; /* how far apart the kernel's tries may be from now on; or NEVER */
};

struct keepalive {
    int idle, interval, count; /* as TCP_KEEPIDLE, TCP_KEEPINTVL and TCP_KEEPCNT */
};

struct keepalive liveness_keepalive(int64_t peer_timeout);

/* How long after a write the first check is due. */
int64_t liveness_period(int64_t peer_timeout);

/* Judges the connection, and sets its options so that the kernel tries again in time. Call it again
 * after `check_after`, or later, while bytes are unacknowledged. */
struct liveness_result liveness_check(struct liveness *liveness, int fd, int64_t peer_timeout);

/* The part of liveness_check that does no I/O. */
struct liveness_result liveness_judge(struct liveness *liveness, const struct tcp_info *info,
                                      int64_t now, int64_t peer_timeout);

/* Whether the last check found an outage that is still too short to fail the host. */
static inline bool liveness_in_outage(const struct liveness *liveness)
{
    return liveness->deadline && liveness->tries > 1;
}

#endif
