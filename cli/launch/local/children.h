/* Reaps this process's children as they end. */
#ifndef WIREUP_CLI_LAUNCH_LOCAL_CHILDREN_H
#define WIREUP_CLI_LAUNCH_LOCAL_CHILDREN_H

#include "progress/poller.h"

#include <sys/types.h>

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
