/* One host's ssh: its process, the wire through it, and its own account of a failure. */
#ifndef WIREUP_CLI_LAUNCH_REMOTE_SSH_H
#define WIREUP_CLI_LAUNCH_REMOTE_SSH_H

#include "launch/local/spawn.h"
#include "launch/remote/wire.h"

#include "util/place.h"

enum { STDERR_TAIL_MAX = 600 };

struct ssh_session {
    /* Given. `receive` gets the agent's AGENT_HELLO only if the version is right. */
    bool (*receive)(struct ssh_session *ssh, struct message *message);

    pid_t pid; /* 0 unless it runs */
    bool greeted;
    struct place place; /* the agent's kernel and network namespace, once it has greeted */
    bool dropped; /* after ssh_session_close: a server hung up before the login, as a busy sshd does
                   */
    struct wire wire;
    struct timer timer;
    struct watch errors;
    char stderr_tail[STDERR_TAIL_MAX]; /* the end of its standard error */
    size_t stderr_size;
    char *trouble; /* what we ourselves know to be wrong, or NULL */
};

/* `spawn` gives the command, the signal mask and the limit. The agent has `timeout` to answer. */
int ssh_session_open(struct ssh_session *ssh, struct poller *poller, struct spawn spawn,
                     int64_t timeout);

/* Makes the agent kill its ranks and end, and soon kills ssh if that has not ended it. */
void ssh_session_cancel(struct ssh_session *ssh);

/* Call when the process has ended. Takes its last messages, and returns what to say if the end
 * turns out to be a failure, which the caller frees. */
char *ssh_session_close(struct ssh_session *ssh, const char *program, int wait_status);

#endif
