/* Keeps the promise of no SIGPIPE round calls that have no MSG_NOSIGNAL. Those are a write to a
 * pipe, and whatever makes soft-iWARP send: it writes to its socket as the calling thread. */
#ifndef WIREUP_UTIL_SIGPIPE_H
#define WIREUP_UTIL_SIGPIPE_H

#include "util/util.h"

enum sigpipe_hold { SIGPIPE_NOT_HELD, SIGPIPE_WAS_OPEN, SIGPIPE_WAS_BLOCKED };

enum sigpipe_hold sigpipe_hold(void);

/* Leaves errno as it is. */
void sigpipe_discard(enum sigpipe_hold hold);

static inline void sigpipe_release(const enum sigpipe_hold *hold)
{
    if (UNLIKELY(*hold != SIGPIPE_NOT_HELD))
        sigpipe_discard(*hold);
}

/* Discards a SIGPIPE that is raised before the block ends, at the cost of three system calls. */
#define NO_SIGPIPE_IF(condition)                                                          \
    __attribute__((cleanup(sigpipe_release), unused)) const enum sigpipe_hold pipe_hold = \
        UNLIKELY(condition) ? sigpipe_hold() : SIGPIPE_NOT_HELD
#define NO_SIGPIPE NO_SIGPIPE_IF(true)

#endif
