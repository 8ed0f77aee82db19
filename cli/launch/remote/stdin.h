/* Carries the launcher's standard input to rank 0 on another host, one piece at a time.
 *
 * Whatever rank 0 does not read belongs to the next reader of that input, such as a shell loop. So
 * the launcher sends a copy of each piece, and consumes only as much as rank 0 has read. */
#ifndef WIREUP_CLI_LAUNCH_REMOTE_STDIN_H
#define WIREUP_CLI_LAUNCH_REMOTE_STDIN_H

#include "launch/remote/protocol.h"

enum { INPUT_PIECE = 64 * KIB };

/* The launcher's end. All zeros is a closed one, here and below. */
struct stdin_sender {
    struct framed_conn *conn;
    struct poller *poller; /* the connection's, which may close first */
    struct watch watch;
    struct timer retry;
    size_t peeked; /* bytes that were sent, and are still in the input */
};

/* Sends one piece, as soon as there is one. */
void stdin_send_next(struct stdin_sender *sender, struct framed_conn *conn);

/* Rank 0 has read this many more bytes. */
void stdin_consume(struct stdin_sender *sender, size_t size);
void stdin_sender_close(struct stdin_sender *sender);

/* The agent's end. */
struct stdin_receiver {
    struct framed_conn *conn;
    int fd;
    struct watch blocked;
    uint8_t piece[INPUT_PIECE];
    struct reader rest; /* of the piece */
    size_t unreported;  /* bytes written to the pipe, and not yet reported as read */
};

/* Returns the end that the rank reads, which the caller closes, or a negative errno. */
int stdin_receiver_open(struct stdin_receiver *receiver, struct framed_conn *conn);
void stdin_receiver_close(struct stdin_receiver *receiver);

/* Tells the launcher how much has been read since it was last told. */
void stdin_report_read(struct stdin_receiver *receiver);

/* Returns false if the piece was not asked for. */
bool stdin_receive(struct stdin_receiver *receiver, struct reader piece);

#endif
