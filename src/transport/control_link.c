/* A control link from opening to closing, and its place in the poller. */
#include "transport/control_link.h"

#include "net/socket.h"
#include "util/fd.h"

#include <stdlib.h>

enum { INPUT_EVENTS = EPOLLIN | EPOLLRDHUP };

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

/* ---- In the poller ---- */

void control_link_arm(struct control_link *link)
{
    int rc = poller_put_back(&link->worker->poller, &link->watch);

    if (rc < 0)
        control_link_break(link, rc);
    if (!link->failure.code && link->stream.state != STREAM_DOWN)
        poller_change(&link->worker->poller, &link->watch,
                      link->blocked ? INPUT_EVENTS | EPOLLOUT : INPUT_EVENTS);
}

static void on_ready(struct watch *watch, uint32_t events)
{
    struct control_link *link = container_of(watch, struct control_link, watch);

    if (link->failure.code) { /* it may stay open for a while, and must not keep the worker awake */
        if (!timer_running(&link->breaking)) /* which usually closes it */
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

int link_use_connection(struct control_link *link, struct connection connection)
{
    int fd = connection.fd;
    int rc =
        connection_watch(&connection, &link->worker->poller, &link->watch, INPUT_EVENTS, on_ready);

    if (rc < 0)
        return rc;
    link->connection = connection;
    link->is_tcp = socket_local_address(fd, &link->local);
    if (link->is_tcp) {
        if (!socket_remote_address(fd, &link->remote)) /* it has been reset already */
            link->remote = (struct address){0};
        socket_tune(fd, link->peer_timeout);
        socket_unpace_if_local(fd, &link->local);
    }
    link_start_watchdog(link); /* for the handshake's last bytes */
    return 0;
}

int control_link_open(struct worker *worker, struct connection connection, int64_t peer_timeout,
                      struct control_link **out)
{
    struct control_link *link = malloc(sizeof *link);

    if (link)
        *link = (struct control_link){.worker = worker,
                                      .peer_timeout = peer_timeout,
                                      .sink = &link->control_sink,
                                      .received_fd = -1};
    int rc = link ? link_use_connection(link, connection) : fail_memory("a connection");
    if (rc < 0) {
        free(link);
        connection_close(&connection);
        return rc;
    }
    list_init(&link->in_owner);
    list_init(&link->queue);
    list_init(&link->lenders);
    stream_init(&link->stream);
    *out = link;
    return 0;
}

/* ---- Ending ---- */

void control_link_abandon(struct control_link *link)
{
    link->discarding = true;
    link->data_path = NULL;
    link->control_sink = (struct sink){.left = link->sink->left};
    link->sink = &link->control_sink;
    link_fail_lenders(link);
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
    stream_void_loans(&link->stream);
    link->is_stopped = true;
    link->first_written = 0;
}

/* Whether the socket has gone, though the other rank may yet want what was in it. */
static bool awaits_connection(const struct control_link *link)
{
    if (link->failure.code)
        return link->stream.state == STREAM_DOWN && !control_link_was_reset(link);
    return link->stream.state != STREAM_FLOWING ||
           (link->is_resumable && !link->is_final && socket_has_closed(link->watch.fd));
}

enum link_delivery control_link_delivery_of(const struct control_link *link, uint64_t completed)
{
    const struct stream *stream = &link->stream;

    if (completed > stream->acknowledged && awaits_connection(link))
        return DELIVERY_OWED;
    if (awaits_connection(link))
        return link->failure.code ? DELIVERY_COMPLETE : DELIVERY_SENDS_SAFE;
    size_t pending = link->is_tcp ? connection_unacknowledged(&link->connection) : 0;
    bool has_written_all = list_empty(&link->queue) && !stream_is_resending(stream);

    /* A host that has vanished leaves bytes pending; one whose rank has gone resets the socket. */
    if (!pending && (link->failure.code || link->write_error || has_written_all))
        return DELIVERY_COMPLETE;
    return completed > stream->acknowledged && completed + pending > stream->position
               ? DELIVERY_OWED
               : DELIVERY_SENDS_SAFE;
}

void control_link_close(struct control_link *link)
{
    link->failure.code = -ECONNRESET;
    link_fail_lenders(link);
    outgoing_fail_all(&link->queue);
    poller_remove(&link->worker->poller, &link->watch);
    connection_close(&link->connection);
    timer_stop(&link->breaking);
    timer_stop(&link->retry);
    timer_stop(&link->watchdog);
    timer_stop(&link->changing);
    stream_free(&link->stream);
    list_remove(&link->in_owner);
    fd_close(&link->received_fd);
    free(link->payload);
    error_clear(&link->failure);
    free(link);
}
