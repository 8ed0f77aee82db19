/* The tcp transport. Its path shares the control link's socket, so a pair needs one descriptor.
 *
 * The first frame after a wait is written at once. Those that follow it are kept until the next
 * flush, and then go in one write. */
#include "net/interfaces.h"
#include "transport/control_link.h"
#include "transport/thresholds.h"
#include "util/text.h"

#include <stdlib.h>

/* Reading a socket without asking epoll saves a call for each message. With more active paths than
 * this, epoll is cheaper. */
enum { BLIND_READS_MAX = 2 };

/* After so many blind reads that found input, with no sleep in between, the socket leaves the epoll
 * set: see poller_take_outside. Leaving and coming back take a system call each. */
enum { LEAVE_EPOLL_AFTER = 32 };

/* A burst is written whenever so many messages wait, within these bounds on their bytes. */
enum { BATCH_MESSAGES = 8, BATCH_BYTES_MIN = 48 * KIB, BATCH_BYTES_MAX = 256 * KIB };

struct tcp_path {
    struct path path;
    size_t unwritten; /* bytes sent since the last write */
    unsigned reads;   /* that found input, since it was last armed */
};

static struct tcp_path *tcp_path_of(struct path *path)
{
    return container_of(path, struct tcp_path, path);
}

static int tcp_open(const struct path_params *params, struct path **path, int *fd)
{
    struct tcp_path *tcp = calloc(1, sizeof *tcp);

    (void)fd;
    if (!tcp)
        return fail_memory("a TCP path");
    path_init(&tcp->path, &tcp_transport, params->link->worker);
    *path = &tcp->path;
    return 0;
}

static void tcp_confirm(struct path *path)
{
    path->link->data_path = path;
}

/* Frames that the protocol layer put in the path's own queue join the link's. */
static inline void move_queue_to_link(struct path *path)
{
    while (UNLIKELY(!list_empty(&path->queue)))
        list_append(&path->link->queue, list_pop(&path->queue));
}

static void tcp_flush(struct poll_source *source)
{
    struct path *path = path_of(source);

    move_queue_to_link(path);
    tcp_path_of(path)->unwritten = 0;
    if (!list_empty(&path->link->queue) && !path->link->blocked && !path->failure.code)
        control_link_write(path->link);
}

static bool tcp_send(struct path *path, struct outgoing *outgoing)
{
    struct tcp_path *tcp = tcp_path_of(path);
    size_t size = frame_wire_size(&outgoing->frame);
    size_t batch = min_size(greater_size(BATCH_MESSAGES * size, BATCH_BYTES_MIN), BATCH_BYTES_MAX);

    move_queue_to_link(path);
    list_append(&path->link->queue, &outgoing->link);
    tcp->unwritten += size;
    if (!worker_in_callback(path->worker) &&
        (!source_is_deferred(&path->source) || tcp->unwritten >= batch))
        tcp_flush(&path->source);
    path_defer_flush(path);
    return false;
}

static bool tcp_arm(struct poll_source *source)
{
    tcp_path_of(path_of(source))->reads = 0;
    connection_set_polled(&path_of(source)->link->connection, false);
    control_link_arm(path_of(source)->link);
    return true;
}

static bool read_blindly(struct path *path)
{
    struct control_link *link = path->link;

    if (link->failure.code || path->failure.code || !control_link_read(link))
        return false;
    if (++tcp_path_of(path)->reads == LEAVE_EPOLL_AFTER) {
        poller_take_outside(&path->worker->poller, &link->watch);
        connection_set_polled(&link->connection, true);
    }
    return true;
}

static bool tcp_poll(struct poll_source *source)
{
    struct path *path = path_of(source);
    struct control_link *link = path->link;
    bool moved = link->blocked && !path->failure.code && control_link_write(link);

    if (worker_active_count(path->worker) <= BLIND_READS_MAX)
        return read_blindly(path) || moved;
    if (tcp_path_of(path)->reads)
        tcp_arm(source);
    worker_poll_soon(path->worker);
    return moved;
}

static void tcp_describe(struct path *path, struct path_info *info)
{
    char from[ADDRESS_TEXT_MAX], to[ADDRESS_TEXT_MAX];
    struct interfaces interfaces;
    const struct address *local = &path->link->local;

    if (!path->link->is_tcp) {
        text_copy(info->method, ERROR_MAX, "unix");
        text_copy(info->reason, ERROR_MAX, "the data goes over the local control socket");
    } else if (interfaces_load(&interfaces) == 0) {
        const struct interface *interface = interfaces_find(&interfaces, local);
        const char *name = address_is_loopback(local) ? "lo" : interface ? interface->name : "";
        text_copy(info->method, ERROR_MAX, name);
        text_copy(info->device, ERROR_MAX, name);
        text_append(info->reason, ERROR_MAX, "TCP from %s to %s", address_text(local, from),
                    address_text(&path->link->remote, to));
        interfaces_free(&interfaces);
    }
}

/* A frame that has begun stays with the link, which must finish it before it can say goodbye. */
static void tcp_close(struct path *path)
{
    move_queue_to_link(path);
    if (tcp_path_of(path)->reads)
        tcp_arm(&path->source);
    if (path->link->data_path)
        control_link_abandon(path->link);
    path_finish(path);
    free(tcp_path_of(path));
}

const struct transport tcp_transport = {
    .name = "tcp",
    .eager_max = TCP_EAGER_MAX,
    .max_transfer = MAX_TRANSFER,
    .open = tcp_open,
    .confirm = tcp_confirm,
    .send = tcp_send,
    .inject = transport_never_inject,
    .inject_now = transport_never_inject,
    .progress = {.flush = tcp_flush, .poll = tcp_poll, .arm = tcp_arm},
    .describe = tcp_describe,
    .close = tcp_close,
};
