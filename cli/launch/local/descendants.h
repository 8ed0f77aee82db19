/* Signals and reaps this process's descendants, however they were started and whatever process
 * group they are in. */
#ifndef WIREUP_CLI_LAUNCH_LOCAL_DESCENDANTS_H
#define WIREUP_CLI_LAUNCH_LOCAL_DESCENDANTS_H

#include "progress/poller.h"

#include <stdbool.h>
#include <sys/types.h>

/* Makes orphaned descendants this process's children, so that none can slip away. */
void adopt_orphans(void);

/* Returns false, having done nothing, if /proc does not show this pid namespace. */
bool descendants_signal(int number);

/* Kills and reaps them all. */
void descendants_kill(void);

/* Reaps this process's own children as they end. */

struct children {
    struct watch watch; /* discard it to stop */
    void (*ended)(struct children *children, pid_t pid, int wait_status);
};

/* SIGCHLD must be blocked. `ended` also hears of adopted orphans. */
int children_watch(struct children *children, struct poller *poller,
                   void (*ended)(struct children *children, pid_t pid, int wait_status));

/* Whether any is left, ended or not. */
bool children_remain(void);

#endif
