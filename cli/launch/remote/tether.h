/* One host's ssh: its process, the wire through it, and its own account of a failure. */
#ifndef WIREUP_CLI_LAUNCH_REMOTE_TETHER_H
#define WIREUP_CLI_LAUNCH_REMOTE_TETHER_H

#include "launch/local/spawn.h"
#include "launch/remote/wire.h"

#include "util/place.h"

enum { COMPLAINT_MAX = 600 };

struct tether {
    /* Given. `take` gets the agent's MESSAGE_HELLO only if the version is right. */
    bool (*take)(struct tether *tether, struct message *message);

    pid_t pid; /* 0 unless it runs */
    bool greeted;
    struct place place; /* the agent's kernel and network namespace, once it has greeted */
    bool dropped; /* after tether_close: a server hung up before the login, as a busy sshd does */
    struct wire wire;
    struct timer timer;
    struct watch errors;
    char complaint[COMPLAINT_MAX]; /* the end of its standard error */
    size_t complaint_size;
    char *trouble; /* what we ourselves know to be wrong, or NULL */
};

/* `how` gives the command, the signal mask and the limit. The agent has `patience` to answer. */
int tether_open(struct tether *tether, struct poller *poller, struct spawn how, int64_t patience);

/* Makes the agent kill its ranks and end, and soon kills ssh if that has not ended it. */
void tether_cut(struct tether *tether);

/* Call when the process has ended. Takes its last messages, and returns what to say if the end
 * turns out to be a failure, which the caller frees. */
char *tether_close(struct tether *tether, const char *program, int wait_status);

#endif
