/* One host's ssh session: the process, the connection to the agent through it, and why it failed.
 * The process is ssh or what --rsh names; for this host it is the agent itself. */
#ifndef WIREUP_CLI_LAUNCH_REMOTE_SSH_H
#define WIREUP_CLI_LAUNCH_REMOTE_SSH_H

#include "launch/hosts/list.h"
#include "launch/local/spawn.h"
#include "launch/remote/protocol.h"
#include "util/place.h"
#include "util/settings.h"

enum { STDERR_TAIL_MAX = 600 };

struct ssh_session {
    /* Set by the caller. `receive` gets AGENT_HELLO only if the agent's version is right. */
    struct poller *poller;
    const struct host_entry *host;
    char *const *rsh; /* the words of --rsh, or NULL for ssh */
    bool (*receive)(struct ssh_session *ssh, struct framed_message *message);

    pid_t pid;          /* 0 unless it runs */
    bool greeted;       /* its AGENT_HELLO has come */
    struct place place; /* the agent's kernel and network namespace, once it has greeted */
    bool dropped;       /* once closed: the server hung up before the login, as a busy sshd does */
    struct framed_conn conn;
    struct timer timer;
    struct watch errors;
    char stderr_tail[STDERR_TAIL_MAX]; /* the end of its standard error */
    size_t stderr_size;
    const char *trouble; /* what we ourselves know to be wrong, or NULL */
};

/* The agent has join_timeout to answer. */
int ssh_session_open(struct ssh_session *ssh, const struct settings *settings);

/* Makes the agent kill its ranks and end, and soon kills ssh if that has not ended it. */
void ssh_session_cancel(struct ssh_session *ssh);

/* Call when the process has ended. Takes its last messages, and returns what to say if the end
 * turns out to be a failure. */
const char *ssh_session_close(struct ssh_session *ssh, int wait_status);

#endif
