/* One rank's part in a run of `perf mcast`: it sends, receives, or both.
 *
 * Latency needs no common clock. For some of the datagrams one receiver, in turn, sends an echo
 * over the job's own path, and the sender times the round trip. A run with a rate is sampled
 * throughout. At full speed that would measure only full queues, so such a run begins with pings:
 * one datagram at a time. */
#ifndef WIREUP_CLI_BENCH_PERF_MCAST_RANK_H
#define WIREUP_CLI_BENCH_PERF_MCAST_RANK_H

#include "bench/coordinator/coordinator.h"
#include "bench/perf/mcast_common.h"

enum { TIMED_MAX = 4096, SAMPLES_MAX = 1024 };

/* A short unicast message during a run: an echo to a sender, or a status to rank 0. */
struct feedback {
    uint64_t kind, first, second;
};

/* What the feedback of one rank has said so far. */
struct feedback_log {
    float *samples; /* round trips: a uniform random pick from all that came */
    uint64_t sample_count;
    uint64_t received, lost; /* in its last second */
    double heard_at;
    bool done; /* with sending */
};

/* A receiver's view of one sender. */
struct mcast_source {
    struct sequence_stats stats;
    uint64_t timed; /* datagrams received after the pings */
    double timed_from;
    int64_t drops_before;
};

/* A sender's own account of its latest run. `seconds` is 0 if it gave none. */
struct sender_run {
    uint64_t end;   /* the number of its next datagram */
    uint64_t timed; /* datagrams sent after the pings */
    double seconds; /* that those took */
    double ended_s; /* when it sent the last */
};

/* A rank's answer to an order. */
struct mcast_reply {
    const char *error;

    /* From a sender that has stopped: */
    struct sender_run run;
    ARRAY(double) median_us; /* by rank */

    /* From a receiver that has finished: */
    struct mcast_rows rows; /* one for each sender but itself */
    int64_t foreign;
};

struct mcast_rank {
    struct coordinator *coordinator;
    wu_group *group;
    int senders, first_receiver;
    bool sends, receives;
    double sleep_bytes; /* that may queue up while a receiver sleeps */

    struct mcast_load load;
    uint64_t stride, pings; /* every stride-th datagram is echoed, or only the first `pings` */
    double began, polled_at, ping_until;
    uint8_t *model, *buffer;
    const char *error; /* the first */

    struct mcast_sender sender;
    double sent_at[TIMED_MAX];    /* a ring, by sample; 0 once it is answered */
    struct feedback_log *logs;    /* by rank, on a sender */
    struct mcast_source *sources; /* by rank, on a receiver */

    struct feedback incoming, echo, status;
    wu_request *incoming_request, *echo_request, *status_request;
    double reported_at; /* the last status, and the totals then */
    uint64_t reported_received, reported_lost;
    bool reported_done;
};

/* It takes over the group. If all ranks send, all receive too. */
void mcast_rank_open(struct mcast_rank *self, struct coordinator *coordinator, wu_group *group,
                     int senders);
void mcast_rank_close(struct mcast_rank *self);

/* The steps of a run, in order. `runs` has an entry for each sender. */
void mcast_rank_prepare(struct mcast_rank *self, struct mcast_load load,
                        const struct sender_run *runs);
void mcast_rank_start(struct mcast_rank *self);

/* Works for some milliseconds. */
void mcast_rank_work(struct mcast_rank *self);

/* Stops sending. */
struct mcast_reply mcast_rank_stop(struct mcast_rank *self);

/* Receives what is still on its way. */
struct mcast_reply mcast_rank_finish(struct mcast_rank *self, const struct sender_run *runs);

#endif
