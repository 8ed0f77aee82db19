/* Decides how many streams a pair uses on each network. One may not fill it: a CPU core, a cloud's
 * cap for each flow, or a bond's hash can hold it back. It is a state machine that does no I/O.
 *
 * Now and then it measures the pair's rate, and then the rate with twice or half as many streams.
 * More streams stay only if they are clearly faster. */
#ifndef WIREUP_PROTO_STREAMS_H
#define WIREUP_PROTO_STREAMS_H

#include "util/clock.h"
#include "util/util.h"

enum { STREAMS_MAX = 8 };

struct streams {
    int count;   /* to use now */
    int settled; /* to go back to, if a trial shows no gain */
    double settled_rate;
    int64_t busy; /* since the measurement began */
    int64_t counted_time;
    uint64_t counted_bytes;
    int64_t next_trial_at, pause;
    bool tries_fewer;
};

void streams_init(struct streams *streams);

/* Whether it is measuring, or has found that several streams help. */
static inline bool streams_are_of_use(const struct streams *streams, int64_t now)
{
    return streams->count > 1 || now >= streams->next_trial_at;
}

/* The paths are not yet as `count` asks, so the measurement starts again. */
void streams_restart(struct streams *streams);

/* `size` bytes were acknowledged, after `busy` more nanoseconds of sending. `link_speed` is what
 * the networks claim together, in Mbit/s. This may change `count`. */
void streams_note(struct streams *streams, size_t size, int64_t busy, int64_t link_speed,
                  int64_t now);

#endif
