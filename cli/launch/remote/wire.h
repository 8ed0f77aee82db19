/* Messages between the launcher and one host's agent, over the standard input and output of ssh.
 *
 * Sending never blocks, and both ends always read. So whatever could fill memory, the ranks' output
 * and input, moves only as the receiver asks for it, and a signal never waits behind it for long.
 */
#ifndef WIREUP_CLI_LAUNCH_REMOTE_WIRE_H
#define WIREUP_CLI_LAUNCH_REMOTE_WIRE_H

#include "common/common.h"

#include "progress/poller.h"
#include "util/codec.h"

/* Each has a number and a body. */
enum agent_message {
    /* To the launcher. */
    AGENT_HELLO = 1,    /* the same in every release: AGENT_MAGIC; agent_version(), and
    a NUL. Then the ids of the host's kernel and network namespace */
    AGENT_STDOUT,       /* a rank; what it wrote */
    AGENT_STDERR,       /* likewise */
    AGENT_RANK_ENDED,   /* a rank; its wait status */
    AGENT_STDIN_READ,   /* rank 0 has read so many more bytes of its input */
    AGENT_STDIN_WANTED, /* rank 0 has room for one more AGENT_STDIN */
    AGENT_LOG,          /* a line for the user */
    AGENT_FAILED,       /* why the agent is ending early */
    /* Both ways. */
    AGENT_JOIN, /* see bootstrap/head.h */
    /* To the agent. The end of its input tells it to kill everything. */
    AGENT_SPEC,        /* see plan.h */
    AGENT_SIGNAL,      /* its number */
    AGENT_STDIN,       /* for rank 0; empty at the end */
    AGENT_OUTPUT_ACK,  /* so many bytes of output have left the launcher */
    AGENT_READER_GONE, /* a descriptor of the launcher whose reader has gone */
    AGENT_TYPES
};

enum { AGENT_MAGIC = 0x70755777 };

struct message {
    enum agent_message type;
    int number;
    struct reader body;
};

struct backlog {
    uint8_t *bytes;
    size_t start, end, capacity;
};

struct wire {
    /* Given. The callbacks may hang up, but not close. `take` returns false for nonsense. */
    struct poller *poller;
    bool (*take)(struct wire *wire, struct message *message);
    void (*ended)(struct wire *wire, bool garbled);
    bool seeking; /* skips whatever comes before AGENT_HELLO */

    struct watch in, blocked;
    int out;
    struct backlog received, unsent;
};

struct words agent_version(void);

/* Takes over the descriptors. Call wire_close even if this fails. */
int wire_open(struct wire *wire, int in, int out);
void wire_close(struct wire *wire);

/* Does nothing once the other end has gone. */
void wire_send(struct wire *wire, enum agent_message type, int number, const void *body,
               size_t size);

/* Whether some of what was sent is still here. */
bool wire_busy(const struct wire *wire);

/* Ends the other side's input. */
void wire_hang_up(struct wire *wire);

/* Takes what has arrived, without waiting for more. */
void wire_drain(struct wire *wire);

#endif
