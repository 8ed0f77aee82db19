/* A control link is the authenticated socket, TCP or Unix, between two ranks. It sets up their
 * paths, wakes a rank that sleeps, and shows by closing that a rank has gone. It carries control
 * frames, and a tcp path may put its data frames on the same socket. An idle link has no buffer.
 *
 * A resumable link outlives its socket: its owner gives it another, and it goes on with nothing
 * lost or repeated (stream.h). */
#ifndef WIREUP_TRANSPORT_CONTROL_LINK_H
#define WIREUP_TRANSPORT_CONTROL_LINK_H

#include "net/address.h"
#include "net/connection.h"
#include "net/liveness.h"
#include "transport/stream.h"
#include "transport/thresholds.h"
#include "transport/transport.h"

struct control_link {
    /* The owner's. A descriptor for `received` is only lent, and is negative if none came. `broken`
     * runs from the poller, with `failure` as the error text. */
    void (*received)(struct control_link *link, const struct frame *frame, struct reader payload,
                     int fd);
    void (*broken)(struct control_link *link);
    /* Runs from the poller when `is_silent` has changed. Optional, except for a resumable link:
     * there it also runs when the socket has closed, and when another carries the stream. */
    void (*changed)(struct control_link *link);
    void *owner;
    struct list in_owner;
    bool is_resumable; /* the same at both ends, and set before the link is used */

    bool is_tcp;
    bool awaits_close; /* a path needs a rank that leaves to wait for the other end to close */
    struct worker *worker;
    struct connection connection;
    struct watch watch;
    struct address local, remote; /* of the last TCP connection */
    int64_t peer_timeout;
    struct path *data_path; /* the tcp path that shares the socket, or NULL */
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
    bool discarding, has_dropped_input;

    /* Writing. */
    struct list queue;    /* of outgoing */
    size_t first_written; /* of the first of those, its header included */
    bool blocked;         /* the socket's buffer is full */
    bool is_stopped;
    int write_error;
    uint64_t completed; /* bytes up to the end of the last frame that had `ends_request` */
    struct timer retry;
    struct outgoing wake; /* in use while it has a `sent` */

    /* Acknowledgements, which are not part of the stream that they count. */
    struct stream stream;
    uint8_t ack[FRAME_LONG_SIZE];
    size_t ack_left;     /* to be written */
    bool must_greet;     /* a new connection has yet to get its first */
    bool was_held_up;    /* writing has waited for the one that has just come */
    struct list lenders; /* whose bytes await one, oldest first */

    /* The state of the connection. */
    struct timer watchdog, changing;
    struct liveness liveness;
    uint64_t end_at_check; /* of the stream, when the watchdog last ran */
    bool is_silent;
    bool is_final; /* the end of this connection will be the end of the link */
    int lost_with; /* the negative errno of the last connection that ended */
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

/* Whether the link keeps this frame's payload by reference, if it has a lender. Its reader then
 * acknowledges it at once. */
static inline bool frame_may_be_lent(const struct frame *frame)
{
    return frame->type == FRAME_DATA && frame->offset + frame->length > TCP_KEPT_COPY_MAX;
}

/* Copies what the link still keeps of a lender's bytes, which ends its loan. */
void control_link_reclaim(struct control_link *link, struct lender *lender);

/* ---- Resuming ---- */

/* Takes over a connection that has this number, and goes on there if stream_prefers it. Returns
 * whether it does. Not for use in `received`. */
bool control_link_resume(struct control_link *link, struct connection connection, uint32_t number);

/* For a link that has just been opened on such a connection. */
void control_link_greet(struct control_link *link, uint32_t number);

/* Breaks a link that has no working connection: because nothing answers, or else for whatever ended
 * the last one. */
void control_link_give_up(struct control_link *link, bool is_unreachable);

static inline bool control_link_needs_connection(const struct control_link *link)
{
    return link->stream.state == STREAM_DOWN || link->is_silent;
}

/* Whether the link is down because of a reset, and not of silence. */
bool control_link_was_reset(const struct control_link *link);

/* ---- Ending ---- */

/* Cancels the data frames that have not begun, and from now on discards all input. */
void control_link_abandon(struct control_link *link);

/* Before control_link_abandon, if the link is to outlive the buffers of its data frames: copies the
 * frames that have begun, which fail, and what it keeps of lenders' bytes. */
void control_link_copy_borrowed(struct control_link *link);

/* As control_link_abandon, and fails all that is queued, begun or not. */
void control_link_stop(struct control_link *link);

/* How much of the output is safe from the TCP reset that closing the socket might cause. */
enum link_delivery {
    DELIVERY_OWED,       /* a send that has ended could still be lost */
    DELIVERY_SENDS_SAFE, /* only other frames could */
    DELIVERY_COMPLETE,
};

/* Counts only the sends that had ended when the link's `completed` had this value. */
enum link_delivery control_link_delivery_of(const struct control_link *link, uint64_t completed);

static inline enum link_delivery control_link_delivery(const struct control_link *link)
{
    return control_link_delivery_of(link, link->completed);
}

/* ---- For the tcp transport ---- */

/* Reads once, and delivers the frames. Returns false if there was nothing to read. */
bool control_link_read(struct control_link *link);

/* Has the poller report input, and also room to write if the link is blocked. */
void control_link_arm(struct control_link *link);

/* ---- Between the files of a link ---- */

/* Leaves the connection to the caller on failure. */
int link_use_connection(struct control_link *link, struct connection connection);

/* The connection has ended with this negative errno, or 0. The second first delivers what has
 * reached this host. */
void link_lose_connection(struct control_link *link, int error);
void link_end_after_reading(struct control_link *link, int error);

void link_start_watchdog(struct control_link *link);
void link_note_loan(struct control_link *link, struct lender *lender);
void link_fail_lenders(struct control_link *link);
int link_take_ack(struct control_link *link, const struct frame *ack);

/* Writes what the last read has made due. */
void link_answer_input(struct control_link *link);

#endif
