/* Decides which of a peer's paths carries the next fragment of a large transfer, and how large that
 * is. It is a state machine that does no I/O: stripe.c does that.
 *
 * A path's rate is the bytes that were acknowledged, over the time for which it had any in flight.
 * The paths share what is waiting so that all would finish at the same moment. So a slow path takes
 * only what it can finish in time, and holds back no other. A network that is under a tenth as fast
 * as the best gets nothing, except that it is measured again now and then. */
#ifndef WIREUP_PROTO_SCHEDULER_H
#define WIREUP_PROTO_SCHEDULER_H

#include "util/clock.h"
#include "util/settings.h"

struct scheduled_path {
    int network;      /* below PATHS_MAX; the same for streams that share one */
    size_t in_flight; /* bytes */
    int64_t since;    /* the last acknowledgement, or when it got work after that */

    /* What has been measured. Older samples fade. */
    double bytes, time;
    uint64_t acknowledged;
    int64_t measured_for;
    int64_t least_delay; /* from sending a fragment to its acknowledgement */
};

/* All zeros at first. */
struct scheduler {
    struct scheduled_path paths[PATHS_MAX];
    struct scheduled_network {
        bool is_slow;
        int64_t measure_again_at, pause; /* while it is slow */
    } networks[PATHS_MAX];
    size_t in_flight;
    int64_t since; /* as for a path, but over all of them */
};

/* The sets of paths have one bit for each. */
struct scheduler_demand {
    size_t backlog;      /* bytes that no path has taken */
    size_t fragment_max; /* at most what is left of the first transfer */
    unsigned open;       /* the paths that may carry bulk data */
    unsigned ready;      /* those that can take the first transfer now */
};

struct scheduler_choice {
    int path;
    size_t size; /* 0: wait for an acknowledgement */
};

/* Forgets a path's rate, because it is new or has moved. */
void scheduler_reset(struct scheduler *scheduler, int path, int network);

/* It never says to wait while a path is `ready` and none has anything in flight. */
struct scheduler_choice scheduler_next(struct scheduler *scheduler, struct scheduler_demand demand,
                                       int64_t now);

void scheduler_sent(struct scheduler *scheduler, int path, size_t size, int64_t now);

/* Returns for how long the pair has been busy since the acknowledgement before this one. */
int64_t scheduler_acknowledged(struct scheduler *scheduler, int index, size_t size, int64_t sent_at,
                               int64_t now);

/* The fragment will never be acknowledged. */
void scheduler_lost(struct scheduler *scheduler, int path, size_t size);

#endif
