/* A stream's life, and the tcp transport, which is the control link itself. */
#include "transport/control_link.h"

#include "net/interfaces.h"
#include "net/socket.h"
#include "progress/worker.h"
#include "transport/thresholds.h"
#include "util/fd.h"
#include "util/text.h"

#include <stdlib.h>

/* Reading a socket blindly saves a call for each message; beyond this many, epoll is cheaper. */
enum { BLIND_READS_MAX = 2 };

enum { INPUT_EVENTS = EPOLLIN | EPOLLRDHUP };

static struct control_link *stream_of(struct path *path)
{
    return container_of(path, struct control_link, path);
}

static void on_ready(struct watch *watch, uint32_t events)
{
    struct control_link *stream = container_of(watch, struct control_link, watch);
    struct path *path = &stream->path;

    if (events & EPOLLOUT) {
        poller_change(&path->worker->poller, watch, INPUT_EVENTS);
        stream_write(stream);
    }
    /* After a hang-up, read to the end: its last frames must not hide that the rank is gone. */
    for (bool more = events & ~(uint32_t)EPOLLOUT; more && !path->error;)
        more = stream_read(stream) && events & EPOLLRDHUP;
    if (path->events)
        path_activate(path);
}

int stream_open(struct worker *worker, int fd, int64_t peer_timeout, struct control_link **out)
{
    struct control_link *stream = calloc(1, sizeof *stream);
    struct address address;
    int rc = stream ? poller_add(&worker->poller, &stream->watch, fd, INPUT_EVENTS, on_ready)
                    : fail_memory("a connection");

    if (rc < 0) {
        free(stream);
        fd_close(&fd);
        return rc;
    }
    path_init(&stream->path, &tcp_transport, worker);
    list_init(&stream->link);
    stream->is_tcp = socket_local_address(fd, &address);
    stream->peer_timeout = peer_timeout;
    stream->passed = -1;
    if (stream->is_tcp) {
        socket_tune(fd, peer_timeout);
        socket_unpace_if_local(fd, &address);
    }
    stream_watch_delivery(stream); /* of the handshake's last bytes */
    *out = stream;
    return 0;
}

void stream_close(struct control_link *stream)
{
    path_finish(&stream->path);
    poller_discard(&stream->path.worker->poller, &stream->watch);
    timer_stop(&stream->retry);
    timer_stop(&stream->watchdog);
    list_remove(&stream->link);
    fd_close(&stream->passed);
    free(stream->payload);
    free(stream);
}

void stream_abandon(struct control_link *stream)
{
    stream->discarding = true;
    stream->path.events = NULL;
    list_each(node, &stream->path.queue) {
        struct outgoing *outgoing = container_of(node, struct outgoing, link);
        outgoing->ends_one = false;
        if (outgoing->frame.type < FRAME_FIRST_CONTROL && path_withdraw(outgoing))
            outgoing->sent(outgoing, -ECANCELED);
    }
}

void stream_stop(struct control_link *stream)
{
    stream_abandon(stream);
    path_drop_queue(&stream->path);
    stream->blocked = false;
}

void stream_half_close(struct control_link *stream)
{
    stream_stop(stream);
    shutdown(stream->watch.fd, SHUT_WR);
}

enum delivery stream_delivery(const struct control_link *stream)
{
    size_t pending = stream->is_tcp ? socket_unacknowledged(stream->watch.fd) : 0;

    /* A host that has vanished leaves bytes pending; one whose rank has gone resets the socket. */
    if (!pending && (stream->path.error || stream->write_error || list_empty(&stream->path.queue)))
        return DELIVERY_COMPLETE;
    return pending > stream->written - stream->promised ? DELIVERY_OWED : DELIVERY_PROMISES_KEPT;
}

static int tcp_propose(const struct path_params *params, struct path **path, int *fd)
{
    *fd = -1;
    *path = &params->link->path;
    return 0;
}

static int tcp_accept(const struct path_params *params, struct path **path, int fd)
{
    return tcp_propose(params, path, &fd);
}

static void tcp_describe(struct path *path, char *method, char *reason)
{
    char from[ADDRESS_TEXT_MAX], to[ADDRESS_TEXT_MAX];
    struct interfaces interfaces;
    struct address local, remote;
    int fd = stream_of(path)->watch.fd;

    if (!stream_of(path)->is_tcp) {
        text_copy(method, ERROR_MAX, "unix");
        text_copy(reason, ERROR_MAX, "the data goes over the local control socket");
    } else if (socket_local_address(fd, &local) && interfaces_load(&interfaces) == 0) {
        const struct interface *interface = interfaces_find(&interfaces, &local);
        text_copy(method, ERROR_MAX,
                  address_is_loopback(&local) ? "lo"
                  : interface                 ? interface->name
                                              : "");
        if (socket_remote_address(fd, &remote))
            text_append(reason, ERROR_MAX, "TCP from %s to %s", address_text(&local, from),
                        address_text(&remote, to));
        interfaces_free(&interfaces);
    }
}

/* The link's keeper closes the stream, right after this. */
static void tcp_close(struct path *path)
{
    stream_abandon(stream_of(path));
}

static void tcp_flush(struct poll_source *source)
{
    struct path *path = path_of(source);

    if (!stream_of(path)->blocked)
        stream_write(stream_of(path));
}

static bool tcp_poll(struct poll_source *source)
{
    struct path *path = path_of(source);
    struct control_link *stream = stream_of(path);
    bool moved = stream->blocked && stream_write(stream);

    if (worker_active_count(path->worker) > BLIND_READS_MAX)
        worker_poll_soon(path->worker);
    else if (!path->error)
        moved |= stream_read(stream);
    return moved;
}

static bool tcp_arm(struct poll_source *source)
{
    struct path *path = path_of(source);
    struct control_link *stream = stream_of(path);

    poller_change(&path->worker->poller, &stream->watch,
                  stream->blocked ? INPUT_EVENTS | EPOLLOUT : INPUT_EVENTS);
    return true;
}

const struct transport tcp_transport = {
    .name = "tcp",
    .eager_max = TCP_EAGER_MAX,
    .max_transfer = MAX_TRANSFER,
    .propose = tcp_propose,
    .accept = tcp_accept,
    .describe = tcp_describe,
    .close = tcp_close,
    .send = stream_send,
    .progress = {.flush = tcp_flush, .poll = tcp_poll, .arm = tcp_arm},
};
