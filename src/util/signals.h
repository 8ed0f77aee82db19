/* Keeps the library, and the libraries that it loads, from disturbing the program's signals. */
#ifndef WIREUP_UTIL_SIGNALS_H
#define WIREUP_UTIL_SIGNALS_H

#include "util/util.h"

#include <signal.h>

enum { CLASSIC_SIGNALS = 32 };

/* For undoing what another library does to the program's handlers. */
struct signal_handlers {
    struct sigaction of[CLASSIC_SIGNALS];
};

void handlers_save(struct signal_handlers *saved);

/* Puts back those that have changed. */
void handlers_restore(const struct signal_handlers *saved);

enum sigpipe_hold { SIGPIPE_NOT_HELD, SIGPIPE_WAS_OPEN, SIGPIPE_WAS_BLOCKED };

enum sigpipe_hold sigpipe_hold(void);

/* Leaves errno as it is. */
void sigpipe_discard(enum sigpipe_hold hold);

static inline void sigpipe_release(const enum sigpipe_hold *hold)
{
    if (UNLIKELY(*hold != SIGPIPE_NOT_HELD))
        sigpipe_discard(*hold);
}

/* Discards a SIGPIPE that is raised before the block ends, at the cost of three system calls. It is
 * for calls that have no MSG_NOSIGNAL: a write to a pipe, and whatever makes soft-iWARP send, since
 * that writes to its socket as the calling thread. */
#define NO_SIGPIPE_IF(condition)                                                          \
    __attribute__((cleanup(sigpipe_release), unused)) const enum sigpipe_hold pipe_hold = \
        UNLIKELY(condition) ? sigpipe_hold() : SIGPIPE_NOT_HELD
#define NO_SIGPIPE NO_SIGPIPE_IF(true)

#endif
