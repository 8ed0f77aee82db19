/* Splits the launcher or an agent into two processes, so that SIGKILL to either leaves the other to
 * end the ranks.
 *
 * The watchdog is the process that the user started. It only forwards signals down a pipe. Its
 * child, the supervisor, does the work, and learns of the watchdog's death when that pipe
 * closes. */
#ifndef WIREUP_CLI_LAUNCH_LOCAL_WATCHDOG_H
#define WIREUP_CLI_LAUNCH_LOCAL_WATCHDOG_H

#include "progress/poller.h"

#include <signal.h>

struct forwarded_signal {
    int number;
    bool from_terminal; /* so the ranks have had it too */
};

struct supervisor {
    /* Set by the caller. `run` returns the exit status. It runs with the forwarded signals, SIGCHLD
     * and SIGPIPE blocked. The watchdog's death comes to `on_signal` as SIGKILL. */
    int (*run)(struct supervisor *supervisor);
    void (*on_signal)(struct supervisor *supervisor, struct forwarded_signal signal);

    struct poller poller;
    struct watch signals;
    sigset_t mask; /* from before, for the processes that it starts */
};

/* Only the watchdog returns, with the exit status or a negative errno. */
int run_under_watchdog(struct supervisor *supervisor);

#endif
