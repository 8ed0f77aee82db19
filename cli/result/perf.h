/* What the tests of `perf` measure, apart from `perf matrix`. Members are named as in JSON, and a
 * figure that was not measured is NAN or NONE. */
#ifndef WIREUP_CLI_RESULT_PERF_H
#define WIREUP_CLI_RESULT_PERF_H

#include "common/record.h"

/* One size of message: between two ranks (lat, bw), from one rank (incast, alltoall), or among
 * all (bcast, allreduce). */
struct perf_row {
    int from, to;
    int64_t size, messages;
    const char *transport, *method;
    double bytes_per_s, messages_per_s;
    double median_us, mean_us, p99_us, p999_us, min_us, max_us;
};

struct perf_rows {
    struct perf_row *all; /* an ARRAY */
    size_t count;
};

/* All the senders of incast or alltoall together. */
struct perf_total {
    int64_t size;
    int senders;
    double bytes_per_s, messages_per_s;
    double fairness; /* Jain's index: 1 if all rates are equal, and 1/N if one sender has it all */
};

/* Messages that went wrong at `rank`, or between it and the higher rank `other`. */
struct perf_error {
    int rank, other; /* `other` may be NONE */
    size_t size;
    long corrupt; /* how many arrived corrupt; 0 means that they failed or stalled */
};

struct mcast_interval {
    double at_s; /* its end */
    int64_t received, lost;
};

/* One run of one sender, as one receiver saw it. A standalone sender's row has no receiver. */
struct mcast_row {
    int from, to;
    int64_t size;
    const char *transport;
    int64_t sent, received, lost, duplicated, reordered, corrupt;
    int64_t host_drops;  /* the part of `lost` that the receiver's own socket had no room for */
    int64_t lost_at_end; /* the part that was sent after the last datagram received */
    double bytes_per_s, messages_per_s, median_us;
    double first_loss_s, longest_gap_s, last_heard_s;
    ARRAY(struct mcast_interval) intervals;
    double sent_per_s;
    bool reachable; /* the receiver heard the sender's probes */

    /* Not saved: */
    bool probed;        /* `reachable` is known. Standalone there are no probes */
    double asked_per_s; /* what --rate asked of the sender, or 0 */
};

struct mcast_rows {
    struct mcast_row *all; /* an ARRAY */
    size_t count;
};

/* A gap this long between a feed's datagrams counts as a silence. */
#define MCAST_SILENCE_SECONDS 0.5

/* What another program sent to the group, as a standalone receiver saw it. */
struct mcast_feed {
    const char *source; /* its address and port */
    int64_t received, min_size, max_size, silences;
    double mean_size, bytes_per_s, messages_per_s;
    double first_heard_s, last_heard_s, longest_silence_s, longest_silence_at_s;
};

struct mcast_trial {
    double sent_per_s, loss_percent;
    bool passed;
};

/* The highest rate without loss that --find-rate found for one size. */
struct mcast_search {
    int64_t size;
    double messages_per_s, bytes_per_s;
    ARRAY(struct mcast_trial) trials;
    bool finished; /* it was not cut short. Not saved */
};

struct mcast_group_info {
    const char *address, *transport, *reason, *device;
    const char *source; /* as --source, or NULL */
    int64_t max_size;
    ARRAY(int64_t) foreign; /* by rank: datagrams that came from outside the test */
};

struct perf_result {
    struct perf_rows rows;  /* lat, bw: the slowest pair of each size; else each size */
    struct perf_rows pairs; /* lat, bw */
    struct perf_rows senders;
    ARRAY(struct perf_total) totals;
    ARRAY(struct perf_error) errors; /* saved only as findings */

    const char *standalone; /* "send" or "receive"; NULL in a job */
    struct mcast_group_info group;
    struct mcast_rows mcast_rows;
    ARRAY(struct mcast_search) searches;
    ARRAY(struct mcast_feed) feeds;
    int64_t socket_drops; /* of a standalone receiver; saved only as a finding */
};

/* These add a row in which no figure is known yet. They copy `transport`. */
struct perf_row *perf_add_row(struct perf_rows *rows, int from, int to, size_t size,
                              const char *transport);
struct mcast_row *mcast_add_row(struct mcast_rows *rows, int from, int to, size_t size,
                                const char *transport);

/* Sets a row's count and rates. */
void perf_row_set_rate(struct perf_row *row, int64_t messages, double seconds);

/* The rows of lat, bw, bcast or allreduce. A saved result may lack "pairs". */
static inline const struct perf_rows *perf_all_rows(const struct perf_result *perf)
{
    return perf->pairs.count ? &perf->pairs : &perf->rows;
}

void mcast_rows_free(struct mcast_rows *rows);

/* Receivers send their rows to rank 0 with the table that also saves them. */
extern const struct field mcast_row_fields[];

#endif
