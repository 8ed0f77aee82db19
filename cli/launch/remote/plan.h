/* What the launcher tells an agent to run. It travels as bytes, so nothing needs quoting. */
#ifndef WIREUP_CLI_LAUNCH_REMOTE_PLAN_H
#define WIREUP_CLI_LAUNCH_REMOTE_PLAN_H

#include "launch/remote/wire.h"
#include "options.h"

struct plan {
    int job_size;
    int *ranks, count; /* this host's */
    enum binding binding;
    bool own_test;         /* the program is the agent's own wireup */
    bool terminal, typing; /* as in the launcher's sink */
    const char *token, *directory;
    const char *host;                    /* as the host list names it */
    const char *launcher_ssh_connection; /* the launcher's own SSH_CONNECTION; may be empty */
    char **program;
    char **variables; /* NAME=VALUE */
};

/* The launcher's settings and those that -x names. Free them with free_words. */
char **plan_variables(const struct options *options);

void plan_send(const struct plan *plan, struct wire *wire);

/* The plan points into `body`. Call plan_free even if it is malformed, which gives false. */
bool plan_read(struct plan *plan, struct reader body);
void plan_free(struct plan *plan);

#endif
