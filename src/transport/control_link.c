/* Opens, reads and ends a control link. control_link_write.c writes to it. */
#include "transport/control_link.h"

#include "net/socket.h"
#include "transport/thresholds.h"
#include "util/fd.h"

#include <stdlib.h>

enum { INPUT_EVENTS = EPOLLIN | EPOLLRDHUP };
enum { SHORT_READ_AHEAD = 512, LARGE_PAYLOAD = TCP_READ_AHEAD / 2 };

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

bool control_link_read(struct control_link *link)
{
    struct sink *sink = link->sink;
    uint8_t *buffer = worker_read_buffer(link->worker);
    size_t direct = sink->left && takes_input(link) ? min_size(sink->left, sink->room) : 0;
    /* One large payload suggests another, which should not land in the buffer. */
    size_t ahead = link->frame.length >= LARGE_PAYLOAD && direct == sink->left ? SHORT_READ_AHEAD
                                                                               : TCP_READ_AHEAD;
    struct iovec pieces[] = {{sink->at, direct}, {buffer, ahead}};
    ssize_t got = socket_read(link->watch.fd, pieces + !direct, direct ? 2 : 1,
                              link->is_tcp ? NULL : &link->received_fd);
    int rc = 0;

    if (got == -EAGAIN)
        return false;
    if (got <= 0) {
        control_link_ended(link, (int)got);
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

int control_link_open(struct worker *worker, int fd, int64_t peer_timeout,
                      struct control_link **out)
{
    struct control_link *link = calloc(1, sizeof *link);
    struct address address;
    int rc = link ? poller_add(&worker->poller, &link->watch, fd, INPUT_EVENTS, on_ready)
                  : fail_memory("a connection");

    if (rc < 0) {
        free(link);
        fd_close(&fd);
        return rc;
    }
    list_init(&link->in_owner);
    list_init(&link->queue);
    link->worker = worker;
    link->is_tcp = socket_local_address(fd, &address);
    link->peer_timeout = peer_timeout;
    link->sink = &link->control_sink;
    link->received_fd = -1;
    if (link->is_tcp) {
        socket_tune(fd, peer_timeout);
        socket_unpace_if_local(fd, &address);
    }
    control_link_watch_delivery(link); /* of the handshake's last bytes */
    *out = link;
    return 0;
}

/* ---- Ending ---- */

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

static int explain_end(int error, double peer_timeout)
{
    if (!error || error == -ECONNRESET || error == -EPIPE)
        return fail(ECONNRESET, "its connection closed without a goodbye, so it has died, or gone "
                                "in the middle of a transfer");
    if (error == LINK_UNACKNOWLEDGED)
        return fail(ECONNRESET,
                    "its host has acknowledged nothing for peer_timeout (%g s), so it "
                    "is down or cut off, or the path drops large packets",
                    peer_timeout);
    if (error == -ETIMEDOUT || error == -EHOSTUNREACH || error == -ENETUNREACH)
        return fail(ECONNRESET,
                    "its host has not answered for peer_timeout (%g s), so it is down or cut off",
                    peer_timeout);
    return fail(ECONNRESET, "its connection broke: %s", strerror(-error));
}

void control_link_ended(struct control_link *link, int error)
{
    control_link_break(
        link, explain_end(error ? error : link->write_error, in_seconds(link->peer_timeout)));
}

void control_link_abandon(struct control_link *link)
{
    link->discarding = true;
    link->data_path = NULL;
    link->sink = &link->control_sink;
    list_each(node, &link->queue) {
        struct outgoing *outgoing = container_of(node, struct outgoing, link);
        outgoing->ends_one = false;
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
    size_t pending = link->is_tcp ? socket_unacknowledged(link->watch.fd) : 0;

    /* A host that has vanished leaves bytes pending; one whose rank has gone resets the socket. */
    if (!pending && (link->failure.code || link->write_error || list_empty(&link->queue)))
        return DELIVERY_COMPLETE;
    return pending > link->written - link->completed ? DELIVERY_OWED : DELIVERY_SENDS_SAFE;
}

void control_link_close(struct control_link *link)
{
    link->failure.code = -ECONNRESET;
    outgoing_fail_all(&link->queue);
    poller_discard(&link->worker->poller, &link->watch);
    timer_stop(&link->breaking);
    timer_stop(&link->retry);
    timer_stop(&link->watchdog);
    list_remove(&link->in_owner);
    fd_close(&link->received_fd);
    free(link->payload);
    error_clear(&link->failure);
    free(link);
}
