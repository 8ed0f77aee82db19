/* What the launcher tells an agent to run. It travels as bytes, so nothing needs quoting. */
#ifndef WIREUP_CLI_LAUNCH_REMOTE_PROTOCOL_H
#define WIREUP_CLI_LAUNCH_REMOTE_PROTOCOL_H

#include "launch/remote/wire.h"
#include "options/options.h"

struct agent_spec {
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
char **agent_spec_variables(const struct options *options);

void agent_spec_send(const struct agent_spec *spec, struct wire *wire);

/* The plan points into `body`. Call agent_spec_free even if it is malformed, which gives false. */
bool agent_spec_read(struct agent_spec *spec, struct reader body);
void agent_spec_free(struct agent_spec *spec);

#endif
