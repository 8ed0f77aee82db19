/* Tells a TCP outage that must be survived from one that must be reported. */
#include "net/liveness.h"

#include "net/socket.h"

#include <limits.h>
#include <netinet/in.h>

#ifndef TCP_RTO_MAX_MS
#define TCP_RTO_MAX_MS 44 /* from Linux 6.15; before that, tries back off to 120 s */
#endif

enum {
    CHECKS_PER_TIMEOUT = 16,
    IDLES_PER_TIMEOUT = 10,
    /* Few, because unanswered keepalives count towards the kernel's limit of 15 window probes. */
    PROBES_PER_TIMEOUT = 8,
    KEEPALIVE_SECONDS_MAX = 32767,
};

#define LEAST_RTO_MAX SECOND            /* that the kernel accepts */
#define LONGEST_TICK (10 * MILLISECOND) /* the kernel counts the times of tcp_info in ticks */
#define ANSWER_TIME (250 * MILLISECOND) /* plus the round trip; an ACK may be 200 ms late */

/* So that a pair that has another network moves there within a second. */
#define SILENT_AFTER (350 * MILLISECOND)
#define LONGEST_PERIOD (150 * MILLISECOND)

static int64_t divide_up(int64_t dividend, int64_t divisor)
{
    return (dividend + divisor - 1) / divisor;
}

struct keepalive liveness_keepalive(int64_t peer_timeout)
{
    int64_t span = earlier(divide_up(peer_timeout + NEIGHBOUR_RETRY, SECOND),
                           (int64_t)KEEPALIVE_SECONDS_MAX * PROBES_PER_TIMEOUT);
    int64_t interval = divide_up(span, PROBES_PER_TIMEOUT);

    return (struct keepalive){.idle = (int)later(span / IDLES_PER_TIMEOUT, 1),
                              .interval = (int)interval,
                              .count = (int)divide_up(span, interval) + 1};
}

int64_t liveness_period(int64_t peer_timeout)
{
    return earlier(later(peer_timeout / CHECKS_PER_TIMEOUT, MILLISECOND), LONGEST_PERIOD);
}

/* The kernel backs off after every try, but counts only the unanswered ones. */
static bool window_is_closed(const struct tcp_info *info)
{
    return info->tcpi_backoff > info->tcpi_retransmits + info->tcpi_probes;
}

/* A receiver that is short of memory closes its window on bytes that are already in flight. The
 * sender's kernel then ends the connection after twice `rto_max` of silence, so that must stay. */
static bool window_has_shrunk(const struct tcp_info *info)
{
    return window_is_closed(info) && info->tcpi_unacked;
}

static int64_t heard_at(const struct tcp_info *info, int64_t now)
{
    return now - info->tcpi_last_ack_recv * MILLISECOND;
}

/* The latest time at which the first unanswered try can have been made. */
static int64_t outage_start(const struct tcp_info *info, int64_t now, int64_t peer_timeout)
{
    int64_t idle = liveness_keepalive(peer_timeout).idle * SECOND;

    /* The kernel's timers may be an eighth late. */
    return window_is_closed(info) ? now : earlier(now, heard_at(info, now) + idle + idle / 8);
}

/* Without a route, a retransmission leaves tcpi_last_data_sent alone, and a probe always does. So
 * the count of tries is watched too. */
static void await_last_try(struct liveness *liveness, const struct tcp_info *info, int64_t now,
                           bool tried_again)
{
    int64_t sent_at = now - info->tcpi_last_data_sent * MILLISECOND;
    int64_t answer_time = ANSWER_TIME + (info->tcpi_rtt + 4L * info->tcpi_rttvar) * MICROSECOND;

    if (sent_at >= liveness->deadline)
        liveness->answer_due = sent_at + answer_time;
    else if (tried_again && liveness->checked_at >= liveness->deadline)
        liveness->answer_due = now + answer_time;
}

struct liveness_result liveness_judge(struct liveness *liveness, const struct tcp_info *info,
                                      int64_t now, int64_t peer_timeout)
{
    struct liveness_result result = {.check_after = liveness_period(peer_timeout),
                                     .rto_max = NEVER};
    int tries = info->tcpi_retransmits + info->tcpi_probes;
    bool unanswered = tries || info->tcpi_last_data_sent < info->tcpi_last_ack_recv;

    if (!unanswered || heard_at(info, now) + LONGEST_TICK > liveness->checked_at)
        liveness->deadline = liveness->answer_due = 0;
    /* A host answers only two window probes a second (tcp_invalid_ratelimit), so it may skip one.
     */
    int excused = window_is_closed(info) && !info->tcpi_retransmits;
    result.silent =
        liveness->deadline && tries > excused && now - heard_at(info, now) >= SILENT_AFTER;
    if (unanswered && !liveness->deadline) {
        liveness->deadline = outage_start(info, now, peer_timeout) + peer_timeout + NEIGHBOUR_RETRY;
        liveness->tries = tries;
    }
    if (unanswered && !liveness->answer_due)
        await_last_try(liveness, info, now, tries != liveness->tries);
    liveness->tries = tries;
    liveness->checked_at = now;

    int64_t due = liveness->answer_due ? liveness->answer_due : liveness->deadline;
    result.unreachable = liveness->answer_due && now >= due;
    if (due > now)
        result.check_after = earlier(result.check_after, due - now);
    if (unanswered && !window_has_shrunk(info))
        result.rto_max = later(liveness->deadline - now, LEAST_RTO_MAX);
    else if (window_is_closed(info) && !window_has_shrunk(info))
        result.rto_max = later(peer_timeout / PROBES_PER_TIMEOUT, LEAST_RTO_MAX);
    return result;
}

static void set_tcp_option(int fd, int name, int value)
{
    setsockopt(fd, IPPROTO_TCP, name, &value, sizeof value);
}

static void limit_backoff(struct liveness *liveness, int fd, int64_t rto_max)
{
    socklen_t size = sizeof liveness->host_rto_max;

    if (rto_max != NEVER && !liveness->host_rto_max)
        getsockopt(fd, IPPROTO_TCP, TCP_RTO_MAX_MS, &liveness->host_rto_max, &size);
    if (liveness->host_rto_max)
        set_tcp_option(fd, TCP_RTO_MAX_MS,
                       (int)earlier(rto_max / MILLISECOND, liveness->host_rto_max));
    if (rto_max == NEVER)
        liveness->host_rto_max = 0;
}

struct liveness_result liveness_check(struct liveness *liveness, int fd, int64_t peer_timeout)
{
    struct tcp_info info;
    socklen_t size = sizeof info;

    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) < 0)
        return (struct liveness_result){.check_after = liveness_period(peer_timeout),
                                        .rto_max = NEVER};
    struct liveness_result result = liveness_judge(liveness, &info, clock_now(), peer_timeout);
    limit_backoff(liveness, fd, result.rto_max);
    /* Or the kernel would give up on retransmitting at a time of its own, which follows rto_max. */
    set_tcp_option(fd, TCP_USER_TIMEOUT, info.tcpi_retransmits ? INT_MAX : 0);
    /* Closing must now reset the connection. Otherwise the kernel would go on retransmitting, and
     * where only the way back has failed, the peer would take that for a sign of life. */
    if (result.unreachable)
        socket_reset_on_close(fd);
    return result;
}
