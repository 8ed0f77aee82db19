/* The sender of `perf mcast`: what its datagrams hold, and when they go. */
#ifndef WIREUP_CLI_BENCH_PERF_MCAST_SENDER_H
#define WIREUP_CLI_BENCH_PERF_MCAST_SENDER_H

#include "common/common.h"

#include <wireup/wireup.h>

/* A datagram has a stamp made from its number, and then a body that is the same in all. */
enum { STAMP_SIZE = 8 };

/* One run. Zero means as fast as possible, or no limit. */
struct mcast_load {
    size_t size;
    double rate; /* datagrams a second */
    uint64_t count;
    double duration;
};

struct mcast_sender {
    wu_group *group;
    struct mcast_load load;
    uint64_t first, next; /* numbers; `next` runs on from one run to another */
    uint8_t *burst;
    size_t burst_count;
    double began, sent_at;
    double due, not_before; /* the next burst: by the schedule, and by the limit on catching up */
    uint64_t timed_from;    /* the number of the first datagram since `began` */
    bool done;
};

/* The model that all datagrams of this size follow, with no stamp yet. The caller frees it. */
uint8_t *datagram_model(size_t size);
bool datagram_is_intact(const uint8_t *bytes, size_t size, const uint8_t *model, uint64_t number);

/* Set `group` first, and zero the rest. */
void mcast_sender_start(struct mcast_sender *sender, struct mcast_load load, const uint8_t *model);
void mcast_sender_close(struct mcast_sender *sender);

/* Starts the duration and the measured rate again, from now. */
void mcast_sender_restart_clock(struct mcast_sender *sender);

/* When mcast_sender_send should next be called. */
double mcast_sender_due(const struct mcast_sender *sender);

/* Sends up to `most` datagrams, or sets `done`. Returns 0, or the library's error. */
int mcast_sender_send(struct mcast_sender *sender, size_t most, double time);

/* The time that it took to send those from `timed_from` on. */
double mcast_sender_seconds(const struct mcast_sender *sender);

/* Sleeps until then, to the microsecond, or until the job or a group has something. */
void sleep_until(wu_job *job, double time);

#endif
