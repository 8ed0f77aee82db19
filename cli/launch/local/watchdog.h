/* Splits the launcher or an agent into two processes, so that SIGKILL to either leaves the other to
 * end the ranks.
 *
 * The watchdog is the process that the user started. It only forwards signals down a pipe. Its
 * child, the supervisor, does the work, and learns of the watchdog's death when that pipe
 * closes. */
#ifndef WIREUP_CLI_LAUNCH_LOCAL_WATCHDOG_H
#define WIREUP_CLI_LAUNCH_LOCAL_WATCHDOG_H

#include <signal.h>
#include <stdbool.h>

struct forwarded_signal {
    int number;
    bool from_terminal; /* so the ranks have had it too */
};

/* Runs `supervise` in the supervisor, with the forwarded signals, SIGCHLD and SIGPIPE blocked.
 * `mask` is the signal mask from before. Only the watchdog returns, with the exit status or a
 * negative errno. */
int run_under_watchdog(int (*supervise)(void *arg, int signal_pipe, const sigset_t *mask),
                       void *arg);

#endif
