/* A framed connection: whole messages over a non-blocking stream, which is a socket or two pipes.
 * The join uses it, and so do the launcher and its agents. Sending never blocks: what the stream
 * has no room for is queued.
 *
 * A message is a type (1 byte), a number (4), the size of its body (4), and the body. */
#ifndef WIREUP_NET_FRAMED_H
#define WIREUP_NET_FRAMED_H

#include "net/connection.h"
#include "progress/poller.h"

enum { FRAMED_HEADER_SIZE = 9, FRAMED_BODY_MAX = 1 << 30 };

/* A message that has arrived. To keep its body, which is from malloc, set `body` to NULL. */
struct framed_message {
    int type, number;
    uint8_t *body;
    size_t size;
    int fd; /* a descriptor that came with it; negative if none */
};

enum framed_end { FRAMED_HUNG_UP, FRAMED_GARBLED, FRAMED_NO_MEMORY };

struct framed_conn;

/* What one end accepts, and its callbacks. They may close the connection, and free it too if it is
 * a socket. */
struct framed_protocol {
    int last_type; /* types start at 1 */
    size_t body_max;
    int magic; /* if not 0, all input is skipped until a message of type 1 with this number */
    /* Returns false, without closing the connection, if the message makes no sense. */
    bool (*receive)(struct framed_conn *conn, struct framed_message *message);
    /* Nothing more will be received. */
    void (*ended)(struct framed_conn *conn, enum framed_end why);
};

/* All zeros is a closed connection. */
struct framed_conn {
    struct poller *poller; /* NULL while closed */
    const struct framed_protocol *protocol;
    bool is_socket, awaits_magic;

    struct connection socket; /* closed if the stream is two pipes */

    struct watch in;
    struct timer more_input; /* runs while the socket has input that the poller does not report */
    uint8_t header[FRAMED_HEADER_SIZE];
    struct framed_message incoming;
    size_t received; /* of that message, with its header */

    int out;           /* -1 once nothing more can be sent */
    struct watch room; /* on an output pipe, while it is full */
    struct list queue;
    int send_error; /* the errno that ended sending, or 0 */
};

/* These take over the stream, also on failure. `in` and `out` are one socket, or two pipes. For
 * pipes, the caller must block SIGPIPE. */
int framed_open_socket(struct framed_conn *conn, struct poller *poller, struct connection socket,
                       const struct framed_protocol *protocol);
int framed_open(struct framed_conn *conn, struct poller *poller, int in, int out,
                const struct framed_protocol *protocol);
void framed_close(struct framed_conn *conn);

/* Copies the body. A failure sets `send_error` and shuts the connection down, so that the other end
 * hangs up. After that, or on a closed connection, sending does nothing. */
void framed_send(struct framed_conn *conn, int type, int number, const void *body, size_t size);

/* The same without a copy. The body, and `fd` unless it is -1, must last until they are sent. */
void framed_send_borrowed(struct framed_conn *conn, int type, int number, const void *body,
                          size_t size, int fd);

/* Whether anything is still queued. */
bool framed_busy(const struct framed_conn *conn);

/* Drops what is queued, and ends the other side's input. Receiving goes on. */
void framed_shutdown(struct framed_conn *conn);

/* Receives what has arrived, without waiting. Here the callbacks must not free the connection. */
void framed_drain(struct framed_conn *conn);

#endif
