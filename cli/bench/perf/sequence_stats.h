/* What became of one sender's numbered datagrams at one receiver, in constant memory however long
 * the run. It does no I/O. Times are seconds from the run's start. */
#ifndef WIREUP_CLI_BENCH_PERF_SEQUENCE_STATS_H
#define WIREUP_CLI_BENCH_PERF_SEQUENCE_STATS_H

#include "common/common.h"

enum { SEQUENCE_WINDOW = 1 << 16, INTERVALS_MAX = 120 };

struct loss_interval {
    uint64_t received, lost;
};

struct sequence_stats {
    uint64_t first, next; /* `next` is one above the highest number so far */
    uint64_t received, lost, duplicated, reordered, corrupt;
    double heard_at;    /* of the latest in order */
    double lost_at;     /* about when the first loss was, if there is any */
    double longest_gap; /* of those in which datagrams were lost */
    uint64_t tail;      /* lost after the last that came */
    double width;       /* of an interval; it doubles whenever they run out */
    int interval_count;
    struct loss_interval intervals[INTERVALS_MAX];
    uint64_t seen[SEQUENCE_WINDOW / 64]; /* a ring of bits, up to `next` */
};

void sequence_stats_start(struct sequence_stats *stats, uint64_t first, double time);

/* Returns whether it counts as received: it is of this run, and no duplicate. One that is more than
 * SEQUENCE_WINDOW behind stays lost. */
bool sequence_stats_add(struct sequence_stats *stats, uint64_t number, bool intact, double time);

/* The sender stopped before number `end`, at about `time`. */
void sequence_stats_end(struct sequence_stats *stats, uint64_t end, double time);

#endif
