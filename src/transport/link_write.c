/* Writes to a control link: many queued frames in one call. */
#include "transport/control_link.h"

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
    struct lender *lenders[PIECES_MAX]; /* NULL for a piece that is kept as a copy */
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

static void add_piece(struct gather_list *list, const uint8_t *bytes, size_t size,
                      struct lender *lender)
{
    struct iovec *last = list->count ? &list->pieces[list->count - 1] : NULL;

    if (last && (uint8_t *)last->iov_base + last->iov_len == bytes &&
        list->lenders[list->count - 1] == lender) {
        last->iov_len += size;
    } else if (size) {
        list->lenders[list->count] = lender;
        list->pieces[list->count++] = (struct iovec){(void *)bytes, size};
    }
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
    add_piece(list, copy + skipped, copied - skipped, NULL);
    if (length)
        add_piece(list, (const uint8_t *)outgoing->payload + beyond, length - beyond,
                  frame_may_be_lent(&outgoing->frame) ? outgoing->lender : NULL);
}

static bool owes_ack(const struct control_link *link)
{
    const struct stream *stream = &link->stream;

    if (!link->is_resumable || link->is_stopped)
        return false;
    return link->discarding ? stream->must_report
                            : stream_owes_count(stream, !list_empty(&link->queue));
}

/* An acknowledgement goes between two frames, or else first on a new connection. */
static void prepare_ack(struct control_link *link)
{
    const struct outgoing *first = outgoing_first(&link->queue);
    bool is_between = !stream_is_resending(&link->stream) && !(first && first->begun) &&
                      !connection_committed(&link->connection);

    if (link->ack_left || !(link->must_greet || (owes_ack(link) && is_between)))
        return;
    struct frame ack = {.type = FRAME_ACK, .size = stream_report(&link->stream)};
    link->ack_left = frame_store(link->ack, &ack);
    link->must_greet = false;
}

/* A descriptor goes in a write of its own, so that the reader can tell which frame it is for. */
static void gather_frames(struct gather_list *list, struct control_link *link)
{
    bool may_begin =
        (link->discarding || !stream_is_full(&link->stream)) && (link->ack_left || !owes_ack(link));
    size_t written = link->first_written;

    list->fd = descriptor_of(outgoing_first(&link->queue));
    list_each(node, &link->queue) {
        struct outgoing *outgoing = container_of(node, struct outgoing, link);
        if (!may_begin && !outgoing->begun)
            break;
        if (list->count && (list->fd >= 0 || descriptor_of(outgoing) >= 0))
            break;
        if (list->count + 2 > PIECES_MAX ||
            list->buffered + FRAME_LONG_SIZE + TCP_GATHER_MAX > WORKER_BUFFER_SIZE)
            break;
        add_frame(list, outgoing, written);
        written = 0;
    }
}

/* Returns false if nothing can be written now. */
static bool gather(struct gather_list *list, struct control_link *link)
{
    list->count = list->buffered = 0;
    list->buffer = worker_write_buffer(link->worker);
    list->fd = -1;
    if (UNLIKELY(link->stream.state == STREAM_DOWN))
        return false;
    prepare_ack(link);
    if (link->ack_left) {
        list->buffered = link->ack_left;
        memcpy(list->buffer, link->ack + FRAME_LONG_SIZE - link->ack_left, link->ack_left);
        add_piece(list, list->buffer, link->ack_left, NULL);
    }
    if (UNLIKELY(link->stream.state != STREAM_FLOWING))
        return list->count;
    if (LIKELY(!stream_is_resending(&link->stream))) {
        if (!list_empty(&link->queue))
            gather_frames(list, link);
    } else if (!list->count &&
               !(list->count = stream_list_resend(&link->stream, list->pieces, PIECES_MAX))) {
        control_link_break(link, fail(ECONNRESET, "its connection broke as this rank was ending"));
    }
    return list->count;
}

/* Keeps `size` bytes of the list, from `skipped` on. */
static bool keep_written(struct control_link *link, const struct gather_list *list, size_t skipped,
                         size_t size)
{
    for (size_t i = 0; size && i < list->count; i++, skipped = 0) {
        const uint8_t *bytes = (const uint8_t *)list->pieces[i].iov_base + skipped;
        size_t part = min_size(list->pieces[i].iov_len - skipped, size);
        if (!stream_keep(&link->stream, bytes, part, list->lenders[i]))
            return false;
        if (list->lenders[i])
            link_note_loan(link, list->lenders[i]);
        size -= part;
    }
    return true;
}

/* Frames that the connection has encrypted must follow as they are, so they count as begun.
 * `written` is what the last write took of them, which finish_frames has yet to see. */
static void note_committed(struct control_link *link, size_t written)
{
    size_t committed = connection_committed(&link->connection);
    size_t left =
        committed > link->ack_left ? link->first_written + written + committed - link->ack_left : 0;

    for (struct list *node = link->queue.next; left && node != &link->queue; node = node->next) {
        struct outgoing *outgoing = container_of(node, struct outgoing, link);
        outgoing->begun = true;
        left -= min_size(left, frame_wire_size(&outgoing->frame));
    }
}

/* Takes the frames that a write has finished off the queue. */
static void finish_frames(struct control_link *link, size_t size)
{
    struct list finished;
    size_t left = link->first_written + size;

    list_init(&finished);
    while (left) {
        struct outgoing *outgoing = outgoing_first(&link->queue);
        size_t whole = frame_wire_size(&outgoing->frame);
        outgoing->begun = true;
        if (left < whole)
            break;
        left -= whole;
        if (outgoing->ends_request)
            link->completed = link->stream.end - left;
        list_append(&finished, list_pop(&link->queue));
    }
    link->first_written = left;
    /* Only now, because a callback may write to this link again. */
    for (struct list *node; (node = list_pop(&finished));) {
        struct outgoing *outgoing = container_of(node, struct outgoing, link);
        outgoing->sent(outgoing, 0);
    }
}

static void note_written(struct control_link *link, const struct gather_list *list, size_t size)
{
    size_t of_ack = min_size(size, link->ack_left);

    link->ack_left -= of_ack;
    size -= of_ack;
    if (UNLIKELY(link->stream.state != STREAM_FLOWING || stream_is_resending(&link->stream))) {
        link->stream.position += size;
        return;
    }
    note_committed(link, size);
    if (!link->is_resumable)
        link->stream.position = link->stream.end += size;
    else if (!keep_written(link, list, of_ack, size)) {
        control_link_break(link, fail_memory("what a connection may have to send again"));
        return;
    }
    if (size)
        finish_frames(link, size);
}

static void on_retry(struct timer *timer)
{
    struct control_link *link = container_of(timer, struct control_link, retry);

    if (link->write_error)
        link_end_after_reading(link, link->write_error);
    else
        control_link_write(link);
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
        worker_call_soon(link->worker, &link->retry, on_retry);
    }
}

bool control_link_write(struct control_link *link)
{
    struct gather_list list;
    bool moved = false;

    link->blocked = false;
    worker_enter_callbacks(link->worker); /* so that what a callback sends only joins the queue */
    for (int i = 0; !link->failure.code && !link->write_error && gather(&list, link); i++) {
        ssize_t written = i == WRITES_AT_ONCE ? -EAGAIN
                                              : connection_write(&link->connection, list.pieces,
                                                                 list.count, list.fd);
        note_written(link, &list, written < 0 ? 0 : (size_t)written);
        if (written < 0) {
            note_failure(link, (int)written);
            break;
        }
        moved = true;
    }
    worker_leave_callbacks(link->worker);
    if (moved)
        link_start_watchdog(link);
    return moved;
}

void link_answer_input(struct control_link *link)
{
    bool was_held_up = link->was_held_up;

    link->was_held_up = false;
    link_start_watchdog(link);
    if (!link->blocked && (was_held_up || stream_owes_count(&link->stream, false)))
        control_link_write(link);
}

void control_link_send(struct control_link *link, struct outgoing *outgoing)
{
    list_append(&link->queue, &outgoing->link);
    control_link_write(link);
}

/* Without memory it breaks the link, and returns NULL. */
static struct copied_frame *copy_frame(struct control_link *link, struct frame frame,
                                       const void *payload)
{
    struct copied_frame *copy = malloc(sizeof *copy + frame.length);

    if (!copy) {
        control_link_break(link, fail_memory("a frame"));
        return NULL;
    }
    copy->outgoing =
        (struct outgoing){.frame = frame, .payload = copy->payload, .sent = on_copy_sent};
    copy->fd = -1;
    copy_bytes(copy->payload, payload, frame.length);
    return copy;
}

void control_link_queue(struct control_link *link, struct frame frame, struct reader payload,
                        int fd)
{
    frame.length = (uint32_t)payload.left;
    struct copied_frame *copy = copy_frame(link, frame, payload.at);

    if (!copy)
        return;
    /* If this fails the frame goes alone, and the reader treats that as a refusal. */
    if (fd >= 0)
        copy->fd = FD_OPEN(fcntl(fd, F_DUPFD_CLOEXEC, 0));
    list_append(&link->queue, &copy->outgoing.link);
}

void control_link_copy_borrowed(struct control_link *link)
{
    list_each(node, &link->lenders)
        if (!stream_reclaim(&link->stream, container_of(node, struct lender, link)))
            control_link_break(link, fail_memory("what a connection may have to send again"));
    list_each(node, &link->queue) {
        struct outgoing *outgoing = container_of(node, struct outgoing, link);
        if (!outgoing->begun || outgoing->frame.type >= FRAME_FIRST_CONTROL)
            continue;
        struct copied_frame *copy = copy_frame(link, outgoing->frame, outgoing->payload);
        if (!copy)
            return;
        copy->outgoing.begun = true;
        list_append(node, &copy->outgoing.link);
        list_remove(node);
        outgoing->sent(outgoing, -ECANCELED);
    }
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
