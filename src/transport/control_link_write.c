/* Writes frames to a stream. The first after a wait goes at once; those that follow it wait for the
 * next, and then go in one write. */
#include "net/socket.h"
#include "progress/worker.h"
#include "transport/control_link.h"
#include "transport/thresholds.h"
#include "util/fd.h"

#include <fcntl.h>
#include <stdlib.h>

enum { PIECES_MAX = 64, WRITES_AT_ONCE = 16, BATCH_BYTES = 48 * KIB };
#define RETRY_PAUSE (2 * MILLISECOND)

/* A control frame, which owns what it carries. */
struct notice {
    struct outgoing outgoing;
    int fd;
    uint8_t payload[];
};

struct batch {
    struct iovec pieces[PIECES_MAX];
    size_t count, gathered;
    uint8_t *buffer;
    int passed;
};

static void on_notice_sent(struct outgoing *outgoing, int error)
{
    struct notice *notice = container_of(outgoing, struct notice, outgoing);

    (void)error;
    fd_close(&notice->fd);
    free(notice);
}

static int descriptor_of(const struct outgoing *outgoing)
{
    if (outgoing->sent != on_notice_sent || outgoing->done)
        return -1;
    return container_of(outgoing, struct notice, outgoing)->fd;
}

static size_t size_of(const struct outgoing *outgoing)
{
    return frame_header_size(outgoing->frame.type) + outgoing->frame.length;
}

static void add_piece(struct batch *batch, const uint8_t *bytes, size_t size)
{
    struct iovec *last = batch->count ? &batch->pieces[batch->count - 1] : NULL;

    if (last && (uint8_t *)last->iov_base + last->iov_len == bytes)
        last->iov_len += size;
    else if (size)
        batch->pieces[batch->count++] = (struct iovec){(void *)bytes, size};
}

static void add_frame(struct batch *batch, const struct outgoing *outgoing)
{
    uint8_t *copy = batch->buffer + batch->gathered;
    size_t copied = frame_store(copy, &outgoing->frame), length = outgoing->frame.length;

    if (length <= TCP_GATHER_MAX) {
        copy_bytes(copy + copied, outgoing->payload, length);
        copied += length;
        length = 0;
    }
    size_t skipped = min_size(outgoing->done, copied), beyond = outgoing->done - skipped;
    batch->gathered += copied;
    add_piece(batch, copy + skipped, copied - skipped);
    if (length)
        add_piece(batch, (const uint8_t *)outgoing->payload + beyond, length - beyond);
}

/* A descriptor goes in a write of its own, so that the reader can tell which frame it is for. */
static void gather(struct batch *batch, struct path *path)
{
    batch->count = batch->gathered = 0;
    batch->buffer = worker_write_buffer(path->worker);
    batch->passed = descriptor_of(path_first(path));
    list_each(node, &path->queue) {
        struct outgoing *outgoing = container_of(node, struct outgoing, link);
        if (batch->count && (batch->passed >= 0 || descriptor_of(outgoing) >= 0))
            break;
        if (batch->count + 2 > PIECES_MAX ||
            batch->gathered + FRAME_LONG_SIZE + TCP_GATHER_MAX > WORKER_BUFFER_SIZE)
            break;
        add_frame(batch, outgoing);
    }
}

/* What has reached this host is delivered first. */
static void fail_after_reading(struct control_link *stream, int error)
{
    stream->write_error = error;
    while (!stream->path.error && stream_read(stream))
        continue;
    path_break(&stream->path, stream_explain_end(stream, error));
}

static void on_watchdog(struct timer *timer)
{
    struct control_link *stream = container_of(timer, struct control_link, watchdog);
    struct liveness_result verdict =
        liveness_check(&stream->liveness, stream->watch.fd, stream->peer_timeout);

    if (verdict.unreachable)
        fail_after_reading(stream, STREAM_UNACKNOWLEDGED);
    else if (socket_unacknowledged(stream->watch.fd) || stream->liveness.deadline)
        timer_start(&stream->path.worker->poller, timer, verdict.check_after, on_watchdog);
}

void stream_watch_delivery(struct control_link *stream)
{
    if (stream->is_tcp && !timer_running(&stream->watchdog))
        timer_start(&stream->path.worker->poller, &stream->watchdog,
                    liveness_period(stream->peer_timeout), on_watchdog);
}

static void account(struct control_link *stream, size_t written)
{
    struct path *path = &stream->path;
    struct list finished;

    list_init(&finished);
    while (written) {
        struct outgoing *outgoing = path_first(path);
        size_t part = min_size(written, size_of(outgoing) - outgoing->done);
        outgoing->done += part;
        stream->written += part;
        written -= part;
        if (outgoing->done < size_of(outgoing))
            break;
        if (outgoing->ends_one)
            stream->promised = stream->written;
        list_append(&finished, list_pop(&path->queue));
    }
    stream_watch_delivery(stream);
    /* Only now, because a callback may write to this stream again. */
    for (struct list *node; (node = list_pop(&finished));) {
        struct outgoing *outgoing = container_of(node, struct outgoing, link);
        outgoing->sent(outgoing, 0);
    }
}

static void on_retry(struct timer *timer)
{
    stream_write(container_of(timer, struct control_link, retry));
}

static void on_write_failed(struct timer *timer)
{
    struct control_link *stream = container_of(timer, struct control_link, retry);

    fail_after_reading(stream, stream->write_error);
}

static void note_failure(struct control_link *stream, int error)
{
    struct path *path = &stream->path;

    if (error == -EAGAIN) {
        stream->blocked = true;
        path_activate(path);
    } else if (error == -ETOOMANYREFS) { /* this user has too many descriptors in flight */
        timer_start(&path->worker->poller, &stream->retry, RETRY_PAUSE, on_retry);
    } else {
        /* Not now, because this may be a callback of a read. */
        stream->write_error = error;
        worker_call_soon(path->worker, &stream->retry, on_write_failed);
    }
}

bool stream_write(struct control_link *stream)
{
    struct path *path = &stream->path;
    bool moved = false;
    struct batch batch;

    stream->blocked = false;
    stream->batched = 0;
    worker_enter_callbacks(path->worker); /* so that what a callback sends only joins the queue */
    for (int i = 0; !list_empty(&path->queue) && !path->error && !stream->write_error; i++) {
        gather(&batch, path);
        ssize_t written = i == WRITES_AT_ONCE ? -EAGAIN
                                              : socket_write(stream->watch.fd, batch.pieces,
                                                             batch.count, batch.passed);
        if (written < 0) {
            note_failure(stream, (int)written);
            break;
        }
        account(stream, (size_t)written);
        moved = true;
    }
    worker_leave_callbacks(path->worker);
    return moved;
}

bool stream_send(struct path *path, struct outgoing *outgoing)
{
    struct control_link *stream = container_of(path, struct control_link, path);
    bool follows = source_is_deferred(&path->source);

    list_append(&path->queue, &outgoing->link);
    stream->batched += size_of(outgoing);
    if (!worker_in_callback(path->worker) && !stream->blocked &&
        (!follows || stream->batched >= BATCH_BYTES))
        stream_write(stream);
    path_defer_flush(path);
    return false;
}

void control_link_post(struct control_link *stream, struct frame frame, struct reader payload,
                       int fd)
{
    size_t length = payload.left;
    struct notice *notice = malloc(sizeof *notice + length);

    if (!notice) {
        path_break(&stream->path, fail_memory("a control frame"));
        return;
    }
    frame.length = (uint32_t)length;
    notice->outgoing =
        (struct outgoing){.frame = frame, .payload = notice->payload, .sent = on_notice_sent};
    copy_bytes(notice->payload, payload.at, length);
    /* If this fails the frame goes alone, and the reader treats that as a refusal. */
    notice->fd = fd < 0 ? -1 : FD_OPEN(fcntl(fd, F_DUPFD_CLOEXEC, 0));
    list_append(&stream->path.queue, &notice->outgoing.link);
    stream_write(stream);
}

static void on_wake_sent(struct outgoing *outgoing, int error)
{
    (void)error;
    outgoing->sent = NULL;
}

void control_link_wake(struct control_link *stream)
{
    if (stream->wake.sent)
        return;
    stream->wake = (struct outgoing){.frame.type = FRAME_WAKE, .sent = on_wake_sent};
    list_append(&stream->path.queue, &stream->wake.link);
    stream_write(stream);
}
