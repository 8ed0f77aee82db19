/* Splits the launcher in two, so that SIGKILL to either leaves the other to end the ranks.
 *
 * The guard is the process that the user started. It only relays signals down a pipe. Its child,
 * the keeper, does the work, and learns of the guard's death when that pipe closes. */
#ifndef WIREUP_CLI_LAUNCH_LOCAL_GUARD_H
#define WIREUP_CLI_LAUNCH_LOCAL_GUARD_H

#include <signal.h>
#include <stdbool.h>

struct forwarded_signal {
    int number;
    bool from_terminal; /* so the ranks have had it too */
};

/* Runs `supervise` in the keeper, with the relayed signals, SIGCHLD and SIGPIPE blocked. `mask` is
 * the signal mask from before. Returns the exit status, or a negative errno, in the guard alone. */
int run_under_watchdog(int (*supervise)(void *arg, int signal_pipe, const sigset_t *mask),
                       void *arg);

#endif
