/* A control link is the authenticated socket, TCP or Unix, between two ranks. It sets up their
 * paths, wakes a rank that sleeps, and shows by closing that a rank has gone. It carries control
 * frames, and a tcp path may put its data frames on the same socket. An idle link has no buffer. */
#ifndef WIREUP_TRANSPORT_CONTROL_LINK_H
#define WIREUP_TRANSPORT_CONTROL_LINK_H

#include "net/connection.h"
#include "net/liveness.h"
#include "transport/transport.h"

struct control_link {
    /* The owner's. A descriptor for `received` is only lent, and is negative if none came. `broken`
     * runs from the poller, with `failure` as the error text. */
    void (*received)(struct control_link *link, const struct frame *frame, struct reader payload,
                     int fd);
    void (*broken)(struct control_link *link);
    void *owner;
    struct list in_owner;

    struct worker *worker;
    struct connection connection;
    struct watch watch;
    bool is_tcp;
    int64_t peer_timeout;
    struct path *data_path; /* the tcp path that shares the socket, or NULL */
    bool awaits_close;      /* a path needs a rank that leaves to wait for the other end to close */
    struct error failure;   /* once it has a code, nothing moves */
    struct timer breaking;

    /* Reading. */
    struct frame frame;
    uint8_t header[FRAME_LONG_SIZE];
    size_t header_size; /* of one that came in parts */
    struct sink *sink;  /* `control_sink` or the data path's, while a payload is coming */
    struct sink control_sink;
    uint8_t *payload; /* of a control frame */
    int received_fd;
    bool discarding;

    /* Writing. */
    struct list queue;    /* of outgoing */
    size_t first_written; /* of the first of those, its header included */
    bool blocked;         /* the socket's buffer is full */
    int write_error;
    uint64_t written;   /* bytes in all */
    uint64_t completed; /* bytes up to the end of the last frame that had `ends_request` */
    struct timer retry, watchdog;
    struct liveness liveness;
    struct outgoing wake; /* in use while it has a `sent` */
};

#define control_link_junk() fail(EPROTO, "it sent junk on the control link")

/* Takes over the connection, also on failure. Then set the owner's fields. */
int control_link_open(struct worker *worker, struct connection connection, int64_t peer_timeout,
                      struct control_link **out);

/* Not for use in `received`, nor before the paths that use the link have closed. */
void control_link_close(struct control_link *link);

/* Stops the link, keeping the error text, and has `broken` run soon. Safe anywhere. */
void control_link_break(struct control_link *link, int error);

/* ---- Sending control frames ---- */

/* Queues a frame with copies of `payload` and of `fd`, which may be -1. */
void control_link_queue(struct control_link *link, struct frame frame, struct reader payload,
                        int fd);

/* Writes what is queued; the rest follows when there is room. Returns whether anything went. */
bool control_link_write(struct control_link *link);

/* Both of those. */
void control_link_post(struct control_link *link, struct frame frame, struct reader payload,
                       int fd);

/* Sends a frame without copying it. Its `sent` may run before this returns. */
void control_link_send(struct control_link *link, struct outgoing *outgoing);

/* Sends FRAME_WAKE, unless one is already waiting to go. It allocates nothing. */
void control_link_wake(struct control_link *link);

/* ---- Ending ---- */

/* Cancels the data frames that have not begun, and from now on discards all input. */
void control_link_abandon(struct control_link *link);

/* As control_link_abandon, and fails all that is queued, begun or not. */
void control_link_stop(struct control_link *link);

/* How much of the output is safe from the TCP reset that closing the socket might cause. */
enum link_delivery {
    DELIVERY_OWED,       /* a send that has ended could still be lost */
    DELIVERY_SENDS_SAFE, /* only other frames could */
    DELIVERY_COMPLETE,
};

enum link_delivery control_link_delivery(const struct control_link *link);

/* ---- For the tcp transport ---- */

/* Reads once, and delivers the frames. Returns false if there was nothing to read. */
bool control_link_read(struct control_link *link);

/* Has the poller report input, and also room to write if the link is blocked. */
void control_link_arm(struct control_link *link);

#endif
