/* The ranks on this host: starts them, serves their joins, signals them and tells when they end.
 * What to do about an end is for the caller to decide. */
#ifndef WIREUP_CLI_LAUNCH_LOCAL_RANKS_H
#define WIREUP_CLI_LAUNCH_LOCAL_RANKS_H

#include "bootstrap/run_server.h"
#include "launch/local/cores.h"
#include "launch/local/descendants.h"
#include "launch/local/output.h"
#include "launch/local/spawn.h"

#include <stdbool.h>

/* What the launcher needs to know of a job's ranks, whether they are here or on other hosts. */

struct rank_set {
    void (*signal)(struct rank_set *set, int number); /* reaches those behind wrappers too */
    int unstarted, running;
    bool any_left; /* ranks, or processes that they left behind */
    bool remote;   /* out of the terminal's reach */
};

struct local_spec {
    char **program;
    const int *numbers; /* this host's part of the job; NULL if that is all of it */
    int count, job_size;
    const struct log *log;
    const char *token; /* with `numbers`: this and the next are for run_server_open */
    struct run_link aggregator;
    enum binding binding;
    int input;                /* for rank 0; -1 to share ours */
    struct output_sink *sink; /* NULL: the ranks write to our output themselves */
    sigset_t mask;
    void (*ended)(void *arg, int rank, int wait_status);
    void *arg;
};

struct local_ranks {
    struct rank_set set;
    struct local_spec spec;
    struct poller *poller;
    struct local_rank *each;
    int started;
    struct run_server *server;
    struct children children;
    struct rlimit descriptors;
    struct cores cores;
    char **environment;
    char rank_variable[32];
    int dev_null;
};

/* SIGCHLD must be blocked. Call local_ranks_close even if this fails. */
int local_ranks_open(struct local_ranks *ranks, struct poller *poller,
                     const struct local_spec *spec);

/* Kills whatever is left, and hands the last output to the sink. */
void local_ranks_close(struct local_ranks *ranks);

int local_ranks_start_next(struct local_ranks *ranks);

#endif
