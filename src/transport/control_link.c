/* Reads and writes the frames on a control link, and notices when the connection has ended. */
#include "transport/control_link.h"

#include "net/socket.h"
#include "transport/thresholds.h"
#include "util/fd.h"

#include <fcntl.h>
#include <stdlib.h>

enum { INPUT_EVENTS = EPOLLIN | EPOLLRDHUP };
enum { SHORT_READ_AHEAD = 512, LARGE_PAYLOAD = TCP_READ_AHEAD / 2 };

enum { LINK_UNACKNOWLEDGED = -ETIME }; /* the watchdog's error; no socket gives it */

/* ---- Breaking ---- */

static void on_breaking(struct timer *timer)
{
    struct control_link *link = container_of(timer, struct control_link, breaking);

    error_raise(&link->failure);
    link->broken(link);
}

void control_link_break(struct control_link *link, int error)
{
    if (link->failure.code)
        return;
    error_store(&link->failure, error);
    worker_call_soon(link->worker, &link->breaking, on_breaking);
}

/* Words the end of a connection, which came with this negative errno, or 0. */
static int explain_end(const struct control_link *link, int error)
{
    if (!error)
        error = link->write_error;
    if (!error || error == -ECONNRESET || error == -EPIPE)
        return fail(
            ECONNRESET,
            "it has died, or exited without wu_leave: look at its output. Its connection closed "
            "without a goodbye, which wu_leave in the middle of a transfer can also cause");
    if (error == LINK_UNACKNOWLEDGED)
        return fail(ECONNRESET,
                    "its host is down or cut off, or the path drops large packets: run wireup "
                    "check. That host has acknowledged nothing for peer_timeout (%g s)",
                    in_seconds(link->peer_timeout));
    if (error == -ETIMEDOUT || error == -EHOSTUNREACH || error == -ENETUNREACH)
        return fail(ECONNRESET,
                    "its host is down or cut off: run wireup check. That host has not answered for "
                    "peer_timeout (%g s)",
                    in_seconds(link->peer_timeout));
    return fail(ECONNRESET, "its connection broke: %s", strerror(-error));
}

/* ---- Reading: many small frames in one call, and a large payload straight into place ---- */

static bool is_control(const struct control_link *link)
{
    return link->frame.type >= FRAME_FIRST_CONTROL;
}

static int begin_frame(struct control_link *link)
{
    size_t length = link->frame.length;

    if (!is_control(link) && link->data_path) {
        link->sink = &link->data_path->sink;
        return path_begin(link->data_path, &link->frame);
    }
    if (!is_control(link) || length > CONTROL_PAYLOAD_MAX)
        return control_link_junk();
    if (length && !(link->payload = malloc(length)))
        return fail_memory("a control frame");
    link->control_sink = (struct sink){.at = link->payload, .room = length, .left = length};
    link->sink = &link->control_sink;
    return 0;
}

static int end_frame(struct control_link *link)
{
    if (!is_control(link))
        return link->data_path->events->end(link->data_path->owner);

    bool has_fd = link->frame.type == FRAME_PROPOSE || link->frame.type == FRAME_REGION_FD;
    link->received(link, &link->frame, reader_on(link->payload, link->frame.length),
                   has_fd ? link->received_fd : -1);
    free(link->payload);
    link->payload = NULL;
    if (has_fd)
        fd_close(&link->received_fd);
    return 0;
}

/* Returns whether the header is now whole. */
static bool take_header(struct control_link *link, struct reader *input)
{
    size_t size = frame_header_size(link->header_size ? link->header[0] : input->at[0]);

    if (!link->header_size && input->left >= size) {
        frame_load(&link->frame, get_part(input, size).at);
        return true;
    }
    size_t part = min_size(size - link->header_size, input->left);
    get_bytes(input, link->header + link->header_size, part);
    link->header_size += part;
    if (link->header_size < size)
        return false;
    link->header_size = 0;
    frame_load(&link->frame, link->header);
    return true;
}

/* Takes the next frame, or as much of it as `input` has. */
static int take_frame(struct control_link *link, struct reader *input)
{
    struct path *path = link->data_path;

    if (!link->sink->left) {
        if (!take_header(link, input))
            return 0;
        if (LIKELY(path && !is_control(link) && link->frame.length <= input->left))
            return path->events->whole(path->owner, &link->frame,
                                       get_part(input, link->frame.length).at);
        int rc = begin_frame(link);
        if (rc < 0)
            return rc;
    }
    struct reader part = get_part(input, min_size(input->left, link->sink->left));
    sink_fill(link->sink, part.at, part.left);
    return link->sink->left ? 0 : end_frame(link);
}

/* A data path that has broken takes no more frames, and the link cannot skip just those. */
static bool takes_input(const struct control_link *link)
{
    return !link->failure.code && !link->discarding &&
           !(link->data_path && link->data_path->failure.code);
}

static bool read_once(struct control_link *link)
{
    struct sink *sink = link->sink;
    uint8_t *buffer = worker_read_buffer(link->worker);
    size_t direct = sink->left && takes_input(link) ? min_size(sink->left, sink->room) : 0;
    /* One large payload suggests another, which should not land in the buffer. */
    size_t ahead = link->frame.length >= LARGE_PAYLOAD && direct == sink->left ? SHORT_READ_AHEAD
                                                                               : TCP_READ_AHEAD;
    struct iovec pieces[] = {{sink->at, direct}, {buffer, ahead}};
    ssize_t got = connection_read(&link->connection, pieces + !direct, direct ? 2 : 1,
                                  link->is_tcp ? NULL : &link->received_fd);
    int rc = 0;

    if (got == -EAGAIN)
        return false;
    if (got <= 0) {
        control_link_break(link, explain_end(link, (int)got));
        return true;
    }
    if (direct) {
        direct = min_size(direct, (size_t)got);
        sink_advance(sink, direct, direct);
        rc = sink->left ? 0 : end_frame(link);
    }
    struct reader input = reader_on(buffer, (size_t)got - direct);
    while (input.left && rc >= 0 && takes_input(link))
        rc = take_frame(link, &input);
    if (rc < 0)
        control_link_break(link, rc);
    return true;
}

bool control_link_read(struct control_link *link)
{
    bool moved = read_once(link);

    while (moved && !link->failure.code && connection_has_input(&link->connection))
        read_once(link);
    return moved;
}

/* ---- Writing: many queued frames in one call ---- */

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
    control_link_break(link, explain_end(link, error));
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

/* Keepalives stop while written bytes are unacknowledged. This notices a dead host meanwhile. */
static void watch_delivery(struct control_link *link)
{
    if (link->is_tcp && !timer_running(&link->watchdog))
        timer_start(&link->worker->poller, &link->watchdog, liveness_period(link->peer_timeout),
                    on_watchdog);
}

/* Frames that the connection has encrypted must follow as they are, so they count as begun.
 * `written` is what the last write took, which note_written has yet to see. */
static void note_committed(struct control_link *link, size_t written)
{
    size_t committed = connection_committed(&link->connection);
    size_t left = committed ? link->first_written + written + committed : 0;

    for (struct list *node = link->queue.next; left && node != &link->queue; node = node->next) {
        struct outgoing *outgoing = container_of(node, struct outgoing, link);
        outgoing->begun = true;
        left -= min_size(left, frame_wire_size(&outgoing->frame));
    }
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
        if (outgoing->ends_request)
            link->completed = link->written - left;
        list_append(&finished, list_pop(&link->queue));
    }
    link->first_written = left;
    watch_delivery(link);
    /* Only now, because a callback may write to this link again. */
    for (struct list *node; (node = list_pop(&finished));) {
        struct outgoing *outgoing = container_of(node, struct outgoing, link);
        outgoing->sent(outgoing, 0);
    }
}

static void on_retry(struct timer *timer)
{
    struct control_link *link = container_of(timer, struct control_link, retry);

    if (link->write_error)
        fail_after_reading(link, link->write_error);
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
    for (int i = 0; !list_empty(&link->queue) && !link->failure.code && !link->write_error; i++) {
        gather(&list, link);
        ssize_t written = i == WRITES_AT_ONCE ? -EAGAIN
                                              : connection_write(&link->connection, list.pieces,
                                                                 list.count, list.fd);
        note_committed(link, written < 0 ? 0 : (size_t)written);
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

/* ---- In the poller ---- */

void control_link_arm(struct control_link *link)
{
    if (!link->failure.code)
        poller_change(&link->worker->poller, &link->watch,
                      link->blocked ? INPUT_EVENTS | EPOLLOUT : INPUT_EVENTS);
}

static void on_ready(struct watch *watch, uint32_t events)
{
    struct control_link *link = container_of(watch, struct control_link, watch);

    if (link->failure.code) { /* it may stay open for a while, and must not keep the worker awake */
        poller_change(&link->worker->poller, watch, EPOLLONESHOT);
        return;
    }
    if (events & EPOLLOUT) {
        poller_change(&link->worker->poller, watch, INPUT_EVENTS);
        control_link_write(link);
    }
    /* After a hang-up, read to the end: its last frames must not hide that the rank is gone. */
    for (bool more = events & ~(uint32_t)EPOLLOUT; more && !link->failure.code;)
        more = control_link_read(link) && events & EPOLLRDHUP;
    if (link->data_path)
        path_activate(link->data_path);
}

int control_link_open(struct worker *worker, struct connection connection, int64_t peer_timeout,
                      struct control_link **out)
{
    struct control_link *link = calloc(1, sizeof *link);
    struct address address;
    int fd = connection.fd;
    int rc = link ? poller_add(&worker->poller, &link->watch, fd, INPUT_EVENTS, on_ready)
                  : fail_memory("a connection");

    if (rc < 0) {
        free(link);
        connection_close(&connection);
        return rc;
    }
    list_init(&link->in_owner);
    list_init(&link->queue);
    link->worker = worker;
    link->connection = connection;
    link->is_tcp = socket_local_address(fd, &address);
    link->peer_timeout = peer_timeout;
    link->sink = &link->control_sink;
    link->received_fd = -1;
    if (link->is_tcp) {
        socket_tune(fd, peer_timeout);
        socket_unpace_if_local(fd, &address);
    }
    watch_delivery(link); /* of the handshake's last bytes */
    *out = link;
    return 0;
}

/* ---- Ending ---- */

void control_link_abandon(struct control_link *link)
{
    link->discarding = true;
    link->data_path = NULL;
    link->sink = &link->control_sink;
    list_each(node, &link->queue) {
        struct outgoing *outgoing = container_of(node, struct outgoing, link);
        outgoing->ends_request = false;
        if (outgoing->frame.type < FRAME_FIRST_CONTROL && path_withdraw(outgoing))
            outgoing->sent(outgoing, -ECANCELED);
    }
}

void control_link_stop(struct control_link *link)
{
    control_link_abandon(link);
    outgoing_fail_all(&link->queue);
    link->first_written = 0;
    link->blocked = false;
}

enum link_delivery control_link_delivery(const struct control_link *link)
{
    size_t pending = link->is_tcp ? connection_unacknowledged(&link->connection) : 0;

    /* A host that has vanished leaves bytes pending; one whose rank has gone resets the socket. */
    if (!pending && (link->failure.code || link->write_error || list_empty(&link->queue)))
        return DELIVERY_COMPLETE;
    return pending > link->written - link->completed ? DELIVERY_OWED : DELIVERY_SENDS_SAFE;
}

void control_link_close(struct control_link *link)
{
    link->failure.code = -ECONNRESET;
    outgoing_fail_all(&link->queue);
    poller_remove(&link->worker->poller, &link->watch);
    connection_close(&link->connection);
    timer_stop(&link->breaking);
    timer_stop(&link->retry);
    timer_stop(&link->watchdog);
    list_remove(&link->in_owner);
    fd_close(&link->received_fd);
    free(link->payload);
    error_clear(&link->failure);
    free(link);
}
