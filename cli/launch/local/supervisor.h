/* Splits the launcher or an agent into two processes, so that SIGKILL to either leaves the other to
 * end the ranks.
 *
 * The watchdog is the process that the user started. It only forwards signals down a pipe. Its
 * child, the supervisor, does the work, and learns of the watchdog's death when that pipe
 * closes. */
#ifndef WIREUP_CLI_LAUNCH_LOCAL_SUPERVISOR_H
#define WIREUP_CLI_LAUNCH_LOCAL_SUPERVISOR_H

#include "progress/poller.h"

#include <signal.h>

struct forwarded_signal {
    int number;
    bool from_terminal; /* so the ranks have had it too */
};

/* The ranks that a supervisor runs: on this host (local/ranks.h), or on others (remote/ranks.h). */
struct rank_set {
    void (*signal)(struct rank_set *set, int number); /* reaches those behind wrappers too */
    void (*child_ended)(struct rank_set *set, pid_t pid,
                        int wait_status); /* or an adopted orphan */
    int unstarted, running;
    bool any_left; /* ranks, or processes that they left behind */
};

struct supervisor {
    /* Set by the caller. `run` returns the exit status. It runs with the forwarded signals, SIGCHLD
     * and SIGPIPE blocked. The watchdog's death comes to `on_signal` as SIGKILL. */
    int (*run)(struct supervisor *supervisor);
    void (*on_signal)(struct supervisor *supervisor, struct forwarded_signal signal);
    void (*on_rank_ended)(struct supervisor *supervisor, int rank, int wait_status);

    struct rank_set *ranks; /* NULL unless a set is open */
    struct poller poller;
    struct watch signals, sigchld;
};

/* Only the watchdog returns, with the exit status or a negative errno. */
int run_under_watchdog(struct supervisor *supervisor);

/* Signals every descendant, whatever its process group, and returns how many there were. Returns
 * -1, having done nothing, if /proc does not show this pid namespace. */
int descendants_signal(int number);

/* Kills and reaps them all. */
void descendants_kill(void);

#endif
