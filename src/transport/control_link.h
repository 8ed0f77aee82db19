/* Frames over a stream socket. Every control link is one, and under the tcp transport it carries
 * the data too. An idle one owns no buffer. */
#ifndef WIREUP_TRANSPORT_CONTROL_LINK_H
#define WIREUP_TRANSPORT_CONTROL_LINK_H

#include "net/liveness.h"
#include "transport/transport.h"

struct control_link {
    struct path path;
    struct list link; /* the keeper's */
    struct watch watch;
    bool is_tcp;
    int64_t peer_timeout;
    /* A control frame has come, with its payload, and a descriptor that stays ours (or negative).
     */
    void (*control)(struct control_link *stream, const struct frame *frame, struct reader payload,
                    int fd);

    /* Reading. */
    struct frame frame;
    uint8_t header[FRAME_LONG_SIZE];
    size_t header_size; /* of one that came in parts */
    uint8_t *payload;   /* of a control frame */
    int passed;
    bool discarding;

    /* Writing. */
    bool blocked;
    int write_error;
    size_t batched;
    uint64_t written, promised; /* in all; and up to the last frame that ended an operation */
    struct timer retry, watchdog;
    struct liveness liveness;
    struct outgoing wake; /* in use while it has a `sent` */
};

/* Takes over `fd`, also on failure. Set `control`, and the path's `broken` and `keeper`. */
int stream_open(struct worker *worker, int fd, int64_t peer_timeout, struct control_link **out);
void stream_close(struct control_link *stream);

/* Sends a control frame now, or as soon as it can, with copies of `payload` and `fd` (or
 * -1). */
void control_link_post(struct control_link *stream, struct frame frame, struct reader payload,
                       int fd);

/* Sends FRAME_WAKE, unless one is already waiting to go. It allocates nothing. */
void control_link_wake(struct control_link *stream);

/* Drops the frames that have not begun, and from now on whatever comes in. */
void stream_abandon(struct control_link *stream);

/* As stream_abandon, and fails all that is queued, begun or not. */
void stream_stop(struct control_link *stream);

/* As stream_stop, and ends the output, but goes on discarding input until that ends. */
void stream_half_close(struct control_link *stream);

enum delivery { DELIVERY_OWED, DELIVERY_PROMISES_KEPT, DELIVERY_COMPLETE };

/* How much of what was written is out of reach of the reset that closing might cause. */
enum delivery stream_delivery(const struct control_link *stream);

/* ---- Between the files of this folder. ---- */

/* Keepalives stop while written bytes are unacknowledged. This notices a dead host meanwhile. */
void stream_watch_delivery(struct control_link *stream);

/* Sets the text for a connection that has ended with this errno, or 0, and returns the error. */
enum { STREAM_UNACKNOWLEDGED = -ETIME }; /* the watchdog's; no socket gives it */
int stream_explain_end(const struct control_link *stream, int error);

bool stream_read(struct control_link *stream);
bool stream_write(struct control_link *stream);
bool stream_send(struct path *path, struct outgoing *outgoing);

#endif
