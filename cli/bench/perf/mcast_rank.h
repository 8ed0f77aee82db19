/* One rank's part in a run of `perf mcast`: it sends, receives, or both.
 *
 * Latency needs no common clock. For some of the datagrams one receiver, in turn, sends an echo
 * over the job's own path, and the sender times the round trip. A paced run is sampled throughout.
 * Flat out that would measure only full queues, so such a run begins with one datagram at a time.
 */
#ifndef WIREUP_CLI_BENCH_PERF_MCAST_RANK_H
#define WIREUP_CLI_BENCH_PERF_MCAST_RANK_H

#include "bench/coordinator/coordinator.h"
#include "bench/perf/mcast_sender.h"
#include "bench/perf/sequence_stats.h"

enum { TIMED_MAX = 4096, SAMPLES_MAX = 1024 };

/* A short message between ranks during a run. */
struct note {
    uint64_t kind, first, second;
};

/* A sender's view of a receiver, and rank 0's of every rank. */
struct contact {
    float *samples; /* round trips: an even pick from all that came */
    uint64_t sample_count;
    uint64_t received, lost; /* in its last second */
    double heard_at;
    bool done;
};

/* A receiver's view of a sender. */
struct inflow {
    struct sequence_stats tally;
    uint64_t timed; /* received after the opening round trips */
    double timed_from;
    int64_t drops_before;
};

struct mcast_rank {
    struct coordinator *coordinator;
    wu_group *group;
    int senders, first_receiver;
    bool sends, receives;
    double nap_bytes; /* that may gather while it naps */

    struct mcast_load load;
    uint64_t stride, pings; /* every stride-th datagram is echoed, or only the first `pings` */
    double began, looked_at, told_at, ping_until;
    uint64_t told_received, told_lost;
    uint8_t *model, *buffer;
    char *error;

    struct mcast_sender sender;
    double sent_at[TIMED_MAX]; /* a ring, by sample; 0 once it is answered */
    struct contact *contacts;
    struct inflow *inflows;
    struct note incoming, echo, news;
    wu_request *listening, *echoing, *telling;
    bool told_done;
};

/* The group is the station's to close. If all ranks send, all receive too. */
void mcast_rank_open(struct mcast_rank *self, struct coordinator *coordinator, wu_group *group,
                     int senders);
void mcast_rank_close(struct mcast_rank *self);

/* `firsts` has each sender's next number. */
void mcast_rank_prepare(struct mcast_rank *self, struct mcast_load load, const json_t *firsts);
void mcast_rank_start(struct mcast_rank *self);

/* Works for some milliseconds. */
void mcast_rank_work(struct mcast_rank *self);

/* Stops sending. Gives "first", "end", "timed", "seconds", "ended_s", "median_us" by rank, and
 * any "error". */
json_t *mcast_rank_halt(struct mcast_rank *self);

/* Receives what is still on its way, and gives a row for each sender. `halts` has the result of
 * each one's mcast_rank_halt, less its latencies, or null if it was lost. */
json_t *mcast_rank_finish(struct mcast_rank *self, const json_t *halts);

#endif
