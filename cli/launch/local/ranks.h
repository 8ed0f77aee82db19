/* The ranks on this host: starts them, serves their joins, signals them and tells when they end.
 * It decides nothing. */
#ifndef WIREUP_CLI_LAUNCH_LOCAL_RANKS_H
#define WIREUP_CLI_LAUNCH_LOCAL_RANKS_H

#include "launch/local/children.h"
#include "launch/local/cores.h"
#include "launch/local/crew.h"
#include "launch/local/output.h"
#include "launch/local/spawn.h"

#include "bootstrap/launch.h"

struct ranks_plan {
    char **program;
    const int *numbers; /* this host's part of the job; NULL if that is all of it */
    int count, job_size;
    const struct log *log;
    const char *token; /* with `numbers`, as for launch_open_branch; likewise the next */
    struct launch_link head;
    enum binding binding;
    int input;         /* for rank 0; -1 to share ours */
    struct sink *sink; /* NULL: the ranks write to our output themselves */
    sigset_t mask;
    void (*ended)(void *arg, int rank, int wait_status);
    void *arg;
};

struct ranks {
    struct crew crew;
    struct ranks_plan plan;
    struct poller *poller;
    struct rank *each;
    int started;
    struct launch *launch;
    struct children children;
    struct rlimit descriptors;
    struct cores cores;
    char **environment;
    char rank_variable[32];
    int nothing; /* /dev/null */
};

/* SIGCHLD must be blocked. Call ranks_close even if this fails. */
int ranks_open(struct ranks *ranks, struct poller *poller, const struct ranks_plan *plan);

/* Kills whatever is left, and hands the last output to the sink. */
void ranks_close(struct ranks *ranks);

int ranks_start_next(struct ranks *ranks);

#endif
