/* Whole messages over a non-blocking stream. */
#include "net/framed.h"

#include "util/codec.h"
#include "util/error.h"
#include "util/fd.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

/* READS_TO_DRAIN is more messages than a pipe can hold, so framed_drain empties it. The bound makes
 * that call return even if the other end keeps writing. */
enum { READS_TO_DRAIN = 65536, PIPE_READS_PER_EVENT = 64 };

struct framed_queued {
    struct list link;
    uint8_t header[FRAMED_HEADER_SIZE];
    const uint8_t *body;
    size_t size, sent;
    int fd;
    uint8_t copy[];
};

/* ---- Sending ---- */

static void on_room(struct watch *watch, uint32_t events);

static int watch_for_room(struct framed_conn *conn, bool wanted)
{
    if (conn->is_socket)
        poller_change(conn->poller, &conn->in, wanted ? EPOLLIN | EPOLLOUT : EPOLLIN);
    else if (!wanted)
        poller_remove(conn->poller, &conn->room);
    else if (conn->room.fd < 0)
        return poller_add(conn->poller, &conn->room, conn->out, EPOLLOUT, on_room);
    return 0;
}

static void drop_queue(struct framed_conn *conn)
{
    watch_for_room(conn, false);
    for (struct list *node; (node = list_pop(&conn->queue));)
        free(container_of(node, struct framed_queued, link));
}

void framed_shutdown(struct framed_conn *conn)
{
    if (!conn->poller || conn->out < 0)
        return;
    drop_queue(conn);
    if (conn->is_socket)
        shutdown(conn->out, SHUT_WR);
    else
        fd_close(&conn->out);
    conn->out = -1;
}

static void fail_sending(struct framed_conn *conn, int error)
{
    conn->send_error = error;
    framed_shutdown(conn);
}

/* Returns 0 once all of it has gone, or a negative errno. */
static int write_message(struct framed_conn *conn, struct framed_queued *message)
{
    while (message->sent < FRAMED_HEADER_SIZE + message->size) {
        size_t of_header = min_size(message->sent, FRAMED_HEADER_SIZE);
        size_t of_body = message->sent - of_header;
        struct iovec pieces[] = {{message->header + of_header, FRAMED_HEADER_SIZE - of_header},
                                 {(void *)(message->body + of_body), message->size - of_body}};
        ssize_t written = conn->is_socket ? connection_write(&conn->socket, pieces, 2,
                                                             message->sent ? -1 : message->fd)
                                          : writev(conn->out, pieces, 2);
        if (written < 0)
            return conn->is_socket ? (int)written : -errno;
        message->sent += (size_t)written;
    }
    return 0;
}

static void flush(struct framed_conn *conn)
{
    int rc = 0;

    list_each(node, &conn->queue) {
        struct framed_queued *message = container_of(node, struct framed_queued, link);
        if ((rc = write_message(conn, message)) < 0)
            break;
        list_remove(node);
        free(message);
    }
    if (rc == 0 || rc == -EAGAIN || rc == -EINTR)
        rc = watch_for_room(conn, rc < 0);
    if (rc < 0)
        fail_sending(conn, -rc);
}

static void on_room(struct watch *watch, uint32_t events)
{
    (void)events;
    flush(container_of(watch, struct framed_conn, room));
}

static void enqueue(struct framed_conn *conn, const struct framed_message *given, bool copies)
{
    if (!conn->poller || conn->out < 0)
        return;
    struct framed_queued *message = malloc(sizeof *message + (copies ? given->size : 0));
    if (!message) {
        fail_sending(conn, ENOMEM);
        return;
    }
    *message = (struct framed_queued){.body = message->copy, .size = given->size, .fd = given->fd};
    if (given->size)
        message->body = copies ? memcpy(message->copy, given->body, given->size) : given->body;

    struct writer header = writer_on(message->header, FRAMED_HEADER_SIZE);
    put_number(&header, (uint64_t)given->type, 1);
    put_number(&header, (uint32_t)given->number, 4);
    put_number(&header, given->size, 4);
    bool was_busy = framed_busy(conn);
    list_append(&conn->queue, &message->link);
    if (!was_busy)
        flush(conn);
}

void framed_send(struct framed_conn *conn, int type, int number, const void *body, size_t size)
{
    enqueue(conn, &(struct framed_message){type, number, (void *)body, size, -1}, true);
}

void framed_send_borrowed(struct framed_conn *conn, int type, int number, const void *body,
                          size_t size, int fd)
{
    enqueue(conn, &(struct framed_message){type, number, (void *)body, size, fd}, false);
}

bool framed_busy(const struct framed_conn *conn)
{
    return conn->poller && !list_empty(&conn->queue);
}

/* ---- Receiving ---- */

static void stop_receiving(struct framed_conn *conn)
{
    if (conn->is_socket) {
        drop_queue(conn);
        conn->out = -1;
        timer_stop(&conn->more_input);
        poller_remove(conn->poller, &conn->in);
        connection_close(&conn->socket);
    }
    poller_discard(conn->poller, &conn->in);
    fd_close(&conn->incoming.fd);
    free(conn->incoming.body);
    conn->incoming.body = NULL;
}

static void on_more_input(struct timer *timer);

/* Reads no further than the end of the header or of the body. Returns 0 or a negative errno. */
static int read_part(struct framed_conn *conn)
{
    struct framed_message *message = &conn->incoming;
    size_t at = conn->received;
    struct iovec room = at < FRAMED_HEADER_SIZE
                            ? (struct iovec){conn->header + at, FRAMED_HEADER_SIZE - at}
                            : (struct iovec){message->body + (at - FRAMED_HEADER_SIZE),
                                             message->size - (at - FRAMED_HEADER_SIZE)};
    ssize_t got = conn->is_socket ? connection_read(&conn->socket, &room, 1, &message->fd)
                                  : readv(conn->in.fd, &room, 1);

    if (connection_has_input(&conn->socket))
        timer_start(conn->poller, &conn->more_input, 0, on_more_input);
    if (got <= 0)
        return !got ? -ECONNRESET : conn->is_socket ? (int)got : -errno;
    conn->received += (size_t)got;
    return (size_t)got < room.iov_len ? -EAGAIN : 0;
}

/* Makes room for the body that the header announces. Returns 0 or a negative errno. */
static int take_header(struct framed_conn *conn)
{
    const struct framed_protocol *protocol = conn->protocol;
    struct framed_message *message = &conn->incoming;
    struct reader header = reader_on(conn->header, FRAMED_HEADER_SIZE);

    message->type = (int)get_number(&header, 1);
    message->number = get_int(&header);
    message->size = get_number(&header, 4);
    /* Other output, such as a login's banner, may precede the first message, whose type is 1. Skip
     * to the next byte that could begin that message. */
    if (conn->awaits_magic && (message->type != 1 || message->number != protocol->magic)) {
        const uint8_t *next = memchr(conn->header + 1, 1, FRAMED_HEADER_SIZE - 1);
        conn->received = next ? (size_t)(conn->header + FRAMED_HEADER_SIZE - next) : 0;
        memmove(conn->header, next ? next : conn->header, conn->received);
        return -EINTR; /* there may be more to read at once */
    }
    conn->awaits_magic = false;
    if (message->type < 1 || message->type > protocol->last_type ||
        message->size > protocol->body_max)
        return -EPROTO;
    message->body = malloc(message->size ? message->size : 1);
    return message->body ? 0 : -ENOMEM;
}

static int deliver(struct framed_conn *conn)
{
    struct framed_message message = conn->incoming;

    conn->incoming = (struct framed_message){.fd = -1};
    conn->received = 0;
    bool understood = conn->protocol->receive(conn, &message);
    fd_close(&message.fd);
    free(message.body);
    return understood ? 0 : -EPROTO;
}

/* Delivers at most one message. Returns whether there may be more. */
static bool receive_once(struct framed_conn *conn)
{
    int rc = 0;

    if (conn->received < FRAMED_HEADER_SIZE && (rc = read_part(conn)) == 0)
        rc = take_header(conn);
    if (rc == 0 && conn->incoming.size)
        rc = read_part(conn);
    if (rc == 0)
        rc = deliver(conn);
    if (rc == 0 || rc == -EINTR || rc == -EAGAIN)
        return rc != -EAGAIN;
    stop_receiving(conn);
    conn->protocol->ended(conn, rc == -EPROTO                     ? FRAMED_GARBLED
                                : rc == -ENOMEM || rc == -ENOBUFS ? FRAMED_NO_MEMORY
                                                                  : FRAMED_HUNG_UP);
    return false;
}

/* It does not touch the connection after the last read, whose callback may free it. */
static void receive_up_to(struct framed_conn *conn, int reads)
{
    while (receive_once(conn) && --reads > 0 && conn->poller)
        continue;
}

static void on_more_input(struct timer *timer)
{
    receive_once(container_of(timer, struct framed_conn, more_input));
}

static void on_ready(struct watch *watch, uint32_t events)
{
    struct framed_conn *conn = container_of(watch, struct framed_conn, in);

    if (events & EPOLLOUT)
        flush(conn);
    if (events != EPOLLOUT)
        receive_up_to(conn, conn->is_socket ? 1 : PIPE_READS_PER_EVENT);
}

void framed_drain(struct framed_conn *conn)
{
    if (conn->poller && conn->in.fd >= 0)
        receive_up_to(conn, READS_TO_DRAIN);
}

static int open_stream(struct framed_conn *conn, struct poller *poller, struct connection input,
                       int out, const struct framed_protocol *protocol)
{
    int in = input.fd;

    *conn = (struct framed_conn){.poller = poller,
                                 .protocol = protocol,
                                 .is_socket = in == out,
                                 .awaits_magic = protocol->magic != 0,
                                 .socket = in == out ? input : (struct connection){.fd = -1},
                                 .incoming.fd = -1,
                                 .out = out,
                                 .room.fd = -1};
    list_init(&conn->queue);
    if (!conn->is_socket) {
        fcntl(in, F_SETFL, O_NONBLOCK);
        fcntl(out, F_SETFL, O_NONBLOCK);
    }
    int rc = poller_add(poller, &conn->in, in, EPOLLIN, on_ready);
    if (rc < 0) {
        if (!conn->is_socket)
            fd_close(&in);
        framed_close(conn);
    }
    return rc;
}

int framed_open_socket(struct framed_conn *conn, struct poller *poller, struct connection socket,
                       const struct framed_protocol *protocol)
{
    return open_stream(conn, poller, socket, socket.fd, protocol);
}

int framed_open(struct framed_conn *conn, struct poller *poller, int in, int out,
                const struct framed_protocol *protocol)
{
    return open_stream(conn, poller, (struct connection){.fd = in}, out, protocol);
}

void framed_close(struct framed_conn *conn)
{
    if (!conn->poller)
        return;
    stop_receiving(conn);
    framed_shutdown(conn);
    *conn = (struct framed_conn){0};
}
