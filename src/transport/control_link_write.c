/* Writes a control link's queued frames, many in one call, and notices when they do not arrive. */
#include "net/socket.h"
#include "transport/control_link.h"
#include "transport/thresholds.h"
#include "util/fd.h"

#include <fcntl.h>
#include <stdlib.h>

enum { PIECES_MAX = 64, WRITES_AT_ONCE = 16 };
#define RETRY_PAUSE (2 * MILLISECOND)

/* A control frame that owns what it carries. */
struct copied_frame {
    struct outgoing outgoing;
    int fd;
    uint8_t payload[];
};

/* The arguments of one write. Headers and small payloads are copied into `buffer`. */
struct gather_list {
    struct iovec pieces[PIECES_MAX];
    size_t count, buffered;
    uint8_t *buffer;
    int fd;
};

static void on_copy_sent(struct outgoing *outgoing, int error)
{
    struct copied_frame *copy = container_of(outgoing, struct copied_frame, outgoing);

    (void)error;
    fd_close(&copy->fd);
    free(copy);
}

static int descriptor_of(const struct outgoing *outgoing)
{
    if (outgoing->sent != on_copy_sent || outgoing->begun)
        return -1;
    return container_of(outgoing, struct copied_frame, outgoing)->fd;
}

static void add_piece(struct gather_list *list, const uint8_t *bytes, size_t size)
{
    struct iovec *last = list->count ? &list->pieces[list->count - 1] : NULL;

    if (last && (uint8_t *)last->iov_base + last->iov_len == bytes)
        last->iov_len += size;
    else if (size)
        list->pieces[list->count++] = (struct iovec){(void *)bytes, size};
}

/* Leaves out the first `written` bytes. */
static void add_frame(struct gather_list *list, const struct outgoing *outgoing, size_t written)
{
    uint8_t *copy = list->buffer + list->buffered;
    size_t copied = frame_store(copy, &outgoing->frame), length = outgoing->frame.length;

    if (length <= TCP_GATHER_MAX) {
        copy_bytes(copy + copied, outgoing->payload, length);
        copied += length;
        length = 0;
    }
    size_t skipped = min_size(written, copied), beyond = written - skipped;
    list->buffered += copied;
    add_piece(list, copy + skipped, copied - skipped);
    if (length)
        add_piece(list, (const uint8_t *)outgoing->payload + beyond, length - beyond);
}

/* A descriptor goes in a write of its own, so that the reader can tell which frame it is for. */
static void gather(struct gather_list *list, struct control_link *link)
{
    size_t written = link->first_written;

    list->count = list->buffered = 0;
    list->buffer = worker_write_buffer(link->worker);
    list->fd = descriptor_of(outgoing_first(&link->queue));
    list_each(node, &link->queue) {
        struct outgoing *outgoing = container_of(node, struct outgoing, link);
        if (list->count && (list->fd >= 0 || descriptor_of(outgoing) >= 0))
            break;
        if (list->count + 2 > PIECES_MAX ||
            list->buffered + FRAME_LONG_SIZE + TCP_GATHER_MAX > WORKER_BUFFER_SIZE)
            break;
        add_frame(list, outgoing, written);
        written = 0;
    }
}

/* What has reached this host is delivered first. */
static void fail_after_reading(struct control_link *link, int error)
{
    link->write_error = error;
    while (!link->failure.code && control_link_read(link))
        continue;
    control_link_ended(link, error);
}

static void on_watchdog(struct timer *timer)
{
    struct control_link *link = container_of(timer, struct control_link, watchdog);
    struct liveness_result result =
        liveness_check(&link->liveness, link->watch.fd, link->peer_timeout);

    if (result.unreachable)
        fail_after_reading(link, LINK_UNACKNOWLEDGED);
    else if (socket_unacknowledged(link->watch.fd) || link->liveness.deadline)
        timer_start(&link->worker->poller, timer, result.check_after, on_watchdog);
}

void control_link_watch_delivery(struct control_link *link)
{
    if (link->is_tcp && !timer_running(&link->watchdog))
        timer_start(&link->worker->poller, &link->watchdog, liveness_period(link->peer_timeout),
                    on_watchdog);
}

/* Takes the frames that a write has finished off the queue. */
static void note_written(struct control_link *link, size_t size)
{
    struct list finished;
    size_t left = link->first_written + size;

    list_init(&finished);
    link->written += size;
    while (left) {
        struct outgoing *outgoing = outgoing_first(&link->queue);
        size_t whole = frame_wire_size(&outgoing->frame);
        outgoing->begun = true;
        if (left < whole)
            break;
        left -= whole;
        if (outgoing->ends_one)
            link->completed = link->written - left;
        list_append(&finished, list_pop(&link->queue));
    }
    link->first_written = left;
    control_link_watch_delivery(link);
    /* Only now, because a callback may write to this link again. */
    for (struct list *node; (node = list_pop(&finished));) {
        struct outgoing *outgoing = container_of(node, struct outgoing, link);
        outgoing->sent(outgoing, 0);
    }
}

static void on_retry(struct timer *timer)
{
    control_link_write(container_of(timer, struct control_link, retry));
}

static void on_write_failed(struct timer *timer)
{
    struct control_link *link = container_of(timer, struct control_link, retry);

    fail_after_reading(link, link->write_error);
}

static void note_failure(struct control_link *link, int error)
{
    if (error == -EAGAIN) {
        link->blocked = true;
        if (link->data_path && !link->data_path->failure.code) /* its polling tries again */
            path_activate(link->data_path);
        else
            control_link_arm(link);
    } else if (error == -ETOOMANYREFS) { /* this user has too many descriptors in flight */
        timer_start(&link->worker->poller, &link->retry, RETRY_PAUSE, on_retry);
    } else {
        /* Not now, because this may be a callback of a read. */
        link->write_error = error;
        worker_call_soon(link->worker, &link->retry, on_write_failed);
    }
}

bool control_link_write(struct control_link *link)
{
    struct gather_list list;
    bool moved = false;

    link->blocked = false;
    worker_enter_callbacks(link->worker); /* so that what a callback sends only joins the queue */
    for (int i = 0; !list_empty(&link->queue) && !link->failure.code && !link->write_error; i++) {
        gather(&list, link);
        ssize_t written = i == WRITES_AT_ONCE
                              ? -EAGAIN
                              : socket_write(link->watch.fd, list.pieces, list.count, list.fd);
        if (written < 0) {
            note_failure(link, (int)written);
            break;
        }
        note_written(link, (size_t)written);
        moved = true;
    }
    worker_leave_callbacks(link->worker);
    return moved;
}

void control_link_send(struct control_link *link, struct outgoing *outgoing)
{
    list_append(&link->queue, &outgoing->link);
    control_link_write(link);
}

void control_link_queue(struct control_link *link, struct frame frame, struct reader payload,
                        int fd)
{
    size_t length = payload.left;
    struct copied_frame *copy = malloc(sizeof *copy + length);

    if (!copy) {
        control_link_break(link, fail_memory("a control frame"));
        return;
    }
    frame.length = (uint32_t)length;
    copy->outgoing =
        (struct outgoing){.frame = frame, .payload = copy->payload, .sent = on_copy_sent};
    copy_bytes(copy->payload, payload.at, length);
    /* If this fails the frame goes alone, and the reader treats that as a refusal. */
    copy->fd = fd < 0 ? -1 : FD_OPEN(fcntl(fd, F_DUPFD_CLOEXEC, 0));
    list_append(&link->queue, &copy->outgoing.link);
}

void control_link_post(struct control_link *link, struct frame frame, struct reader payload, int fd)
{
    control_link_queue(link, frame, payload, fd);
    control_link_write(link);
}

static void on_wake_sent(struct outgoing *outgoing, int error)
{
    (void)error;
    outgoing->sent = NULL;
}

void control_link_wake(struct control_link *link)
{
    if (link->wake.sent)
        return;
    link->wake = (struct outgoing){.frame.type = FRAME_WAKE, .sent = on_wake_sent};
    control_link_send(link, &link->wake);
}
