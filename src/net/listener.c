/* Accepts connections and runs their handshakes. */
#include "net/listener.h"

#include "net/encryption.h"
#include "net/socket.h"
#include "util/error.h"
#include "util/fd.h"
#include "util/text.h"

#include <assert.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>

enum { ACCEPTS_AT_ONCE = 64, PENDING_MIN = 4, HELLO_TIMEOUT_GROWTH = 4 };
#define FIRST_HELLO_TIMEOUT (10 * SECOND)
#define PAUSE_WHEN_FULL SECOND
#define PAUSE_AFTER_ERROR (100 * MILLISECOND)

/* A connection whose handshake is under way. */
struct incoming {
    struct list link;
    struct listener *listener;
    struct watch watch;
    struct timer hello_timer;
    int64_t hello_timeout;
    struct handshake handshake;
    struct tls *tls; /* after the proof */
};

static void listen_for(struct listener *listener, uint32_t events)
{
    for (int i = 0; i < listener->socket_count; i++)
        poller_change(listener->poller, &listener->sockets[i].watch, events);
}

/* Forgets the connection and returns it. */
static struct connection release(struct incoming *incoming)
{
    struct listener *listener = incoming->listener;
    struct connection connection = connection_take(listener->poller, &incoming->watch,
                                                   incoming->tls, listener->keeps_in_poller);

    list_remove(&incoming->link);
    timer_stop(&incoming->hello_timer);
    free(incoming);
    listener->pending--;
    timer_stop(&listener->pause);
    listen_for(listener, EPOLLIN);
    return connection;
}

static void drop(struct incoming *incoming)
{
    struct connection connection = release(incoming);

    connection_close(&connection);
}

/* A rank that is dropped here dials again. */
static bool drop_oldest(struct list *list)
{
    struct list *oldest = list_pop(list);

    if (oldest)
        drop(container_of(oldest, struct incoming, link));
    return oldest;
}

/* This may be a rank that went to compute before its connect had finished, and so before it could
 * send its hello. It will dial again, and must then be given longer. */
static void on_hello_timeout(struct timer *timer)
{
    struct incoming *incoming = container_of(timer, struct incoming, hello_timer);
    struct listener *listener = incoming->listener;

    if (incoming->handshake.length == 0)
        listener->hello_timeout =
            later(listener->hello_timeout, HELLO_TIMEOUT_GROWTH * incoming->hello_timeout);
    drop(incoming);
}

static struct caller caller_of(const struct handshake *handshake)
{
    return (struct caller){handshake->rank, handshake->incarnation, handshake->purpose};
}

/* The error text says why. A dialler may try many times, so only the first gets a warning. */
static void note_encryption_refusal(struct listener *listener)
{
    log_say(listener->log, listener->encryption_refusal.code ? LOG_DEBUG : LOG_WARNING, "%s",
            error_text());
    error_store(&listener->encryption_refusal, -EPROTONOSUPPORT);
}

static void answer(struct incoming *incoming)
{
    struct listener *listener = incoming->listener;
    enum hello_status status = HELLO_ACCEPTED;
    uint8_t nonce[NONCE_SIZE], referral[REFERRAL_SIZE] = {0};

    secret_random(nonce, sizeof nonce);
    if (incoming->handshake.purpose.kind == PURPOSE_REFERABLE && listener->events->refers &&
        listener->events->refers(listener, incoming->watch.fd, referral)) {
        handshake_refer(&incoming->handshake, referral, nonce);
        return;
    }
    if (encryption_prepare(&incoming->handshake) < 0) {
        status = HELLO_CANNOT_ENCRYPT;
        error_set("refused a connection from another host, since %s", error_text());
        note_encryption_refusal(listener);
    } else if (listener->events->greeted) {
        status = listener->events->greeted(listener, caller_of(&incoming->handshake));
    }
    handshake_answer(&incoming->handshake, status,
                     status == HELLO_NO_DESCRIPTORS ? (uint32_t)fd_limit() : 0, nonce);
    /* The dialler holds the key, so it may take as long as it likes over its proof. */
    timer_stop(&incoming->hello_timer);
    list_remove(&incoming->link);
    list_append(&listener->awaiting_proof, &incoming->link);
}

static void note_refusal(struct listener *listener, const struct handshake *handshake)
{
    char difference[ERROR_MAX] = "";

    if (handshake->status == HELLO_ENCRYPT_DIFFERS) {
        encryption_describe_difference(handshake, difference, sizeof difference);
        error_set("refused a process on another host that %s", difference);
        note_encryption_refusal(listener);
    }
    listener->wrong_keys += handshake->status == HELLO_WRONG_KEY;
    if (handshake->status == HELLO_WRONG_VERSION) {
        listener->wrong_releases++;
        listener->last_wrong_release = handshake->detail;
    }
    log_say(listener->log, LOG_DEBUG, "refused a connection in the handshake (status %d)",
            handshake->status);
}

/* Hands the connection over once any TLS handshake is done. */
static void encrypt_and_accept(struct incoming *incoming)
{
    struct listener *listener = incoming->listener;
    struct caller caller = caller_of(&incoming->handshake);
    int rc = encryption_start(&incoming->handshake, incoming->watch.fd, false, &incoming->tls);

    if (rc == 0)
        listener->events->accepted(listener, release(incoming), caller);
    else if (rc != -EAGAIN)
        drop(incoming);
}

static void read_handshake(struct incoming *incoming)
{
    struct watch *watch = &incoming->watch;
    struct listener *listener = incoming->listener;
    struct handshake *handshake = &incoming->handshake;
    uint8_t bytes[GREETING_SIZE];
    ssize_t got = socket_read_bytes(watch->fd, bytes, handshake_wants(handshake));

    if (got == -EAGAIN)
        return;
    if (got <= 0) {
        drop(incoming);
        return;
    }
    handshake_input(handshake, bytes, (size_t)got);
    if (handshake->state == HANDSHAKE_AWAITS_ANSWER)
        answer(incoming);
    if (handshake->state == HANDSHAKE_REFERRED) {
        socket_write_last(watch->fd, handshake->output, handshake->output_size);
        drop(incoming);
        return;
    }
    /* A new socket has room for this. If it fails even so, the dialler must not be left waiting. */
    size_t size = handshake->output_size;
    bool answered =
        !size || socket_write_bytes(watch->fd, handshake->output, size) == (ssize_t)size;
    if (handshake->state == HANDSHAKE_REFUSED)
        note_refusal(listener, handshake);
    if (handshake->state == HANDSHAKE_REFUSED || !answered)
        drop(incoming);
    else if (handshake->state == HANDSHAKE_DONE)
        encrypt_and_accept(incoming);
}

static void on_input(struct watch *watch, uint32_t events)
{
    struct incoming *incoming = container_of(watch, struct incoming, watch);

    (void)events;
    if (incoming->handshake.state == HANDSHAKE_DONE)
        encrypt_and_accept(incoming);
    else
        read_handshake(incoming);
}

void listener_take(struct listener *listener, int fd)
{
    int crosses_hosts = socket_crosses_hosts(fd, NULL);
    struct incoming *incoming = crosses_hosts < 0 ? NULL : calloc(1, sizeof *incoming);

    if (!incoming || poller_add(listener->poller, &incoming->watch, fd, EPOLLIN, on_input) < 0) {
        free(incoming);
        fd_close(&fd);
        return;
    }
    incoming->listener = listener;
    handshake_accept(&incoming->handshake, listener->self, crosses_hosts);
    list_append(&listener->awaiting_hello, &incoming->link);
    listener->pending++;
    incoming->hello_timeout = listener->hello_timeout;
    timer_start(listener->poller, &incoming->hello_timer, incoming->hello_timeout,
                on_hello_timeout);
    on_input(&incoming->watch, EPOLLIN);
}

static void on_pause_over(struct timer *timer)
{
    struct listener *listener = container_of(timer, struct listener, pause);

    if (listener->pending >= listener->pending_max)
        drop_oldest(&listener->awaiting_proof);
    listen_for(listener, EPOLLIN);
}

static void pause_accepting(struct listener *listener, int64_t span)
{
    listen_for(listener, 0);
    timer_start(listener->poller, &listener->pause, span, on_pause_over);
}

static void open_spare(struct listener *listener)
{
    listener->spare_fd = FD_OPEN(fcntl(listener->poller->fd, F_DUPFD_CLOEXEC, 0));
}

/* Frees the spare descriptor to accept and refuse one connection. Left in the backlog, its dialler
 * would wait for ever, and the listening socket would stay readable. */
static int refuse_for_descriptors(struct listener *listener, int socket)
{
    static const uint8_t nonce[NONCE_SIZE];
    struct handshake handshake;
    uint8_t hello[GREETING_SIZE];

    fd_close(&listener->spare_fd);
    int fd = socket_accept(socket), rc = fd < 0 ? fd : 0;
    if (fd >= 0) {
        handshake_accept(&handshake, listener->self, false);
        handshake_answer(&handshake, HELLO_NO_DESCRIPTORS, (uint32_t)fd_limit(), nonce);
        socket_write_bytes(fd, handshake.output, handshake.output_size);
        socket_read_bytes(fd, hello, sizeof hello); /* unread, it would turn the close into RST */
        fd_close(&fd);
        if (!listener->warned)
            log_say(listener->log, LOG_WARNING,
                    "turned a connection away for lack of descriptors: RLIMIT_NOFILE is %d; raise "
                    "it with ulimit -n",
                    fd_limit());
        listener->warned = true;
    }
    open_spare(listener);
    return rc;
}

static void close_sockets(struct listener *listener)
{
    while (listener->socket_count)
        poller_discard(listener->poller, &listener->sockets[--listener->socket_count].watch);
}

/* Only the pauses count as time, since the program may have made no call between two tries. */
static void pause_or_give_up(struct listener *listener, int error)
{
    if (!listener->gives_up || listener->failures++ * PAUSE_AFTER_ERROR < listener->peer_timeout) {
        pause_accepting(listener, PAUSE_AFTER_ERROR);
        return;
    }
    log_say(listener->log, LOG_WARNING,
            "no longer listens for other ranks, since it could accept none for peer_timeout: %s",
            strerror(-error));
    close_sockets(listener);
}

/* The socket is readable. Returns whether to try for another. */
static bool accept_one(struct listener *listener, int socket)
{
    if (listener->pending >= listener->pending_max && !drop_oldest(&listener->awaiting_hello)) {
        pause_accepting(listener, PAUSE_WHEN_FULL);
        return false;
    }
    int fd = socket_accept(socket);
    if (fd >= 0) {
        listener->failures = 0;
        listener_take(listener, fd);
        return true;
    }
    if (fd == -EMFILE)
        fd = drop_oldest(&listener->awaiting_hello) ? 0 : refuse_for_descriptors(listener, socket);
    if (fd < 0 && fd != -EAGAIN && fd != -ECONNABORTED)
        pause_or_give_up(listener, fd);
    else
        listener->failures = 0;
    return false;
}

/* An accept makes its socket before it finds the backlog empty, so it is cheaper to ask first. A
 * full listener waits for the poller, which may find that some handshakes have ended. */
static bool has_more_to_accept(const struct listener *listener, int socket)
{
    return listener->pending < listener->pending_max &&
           poll(&(struct pollfd){.fd = socket, .events = POLLIN}, 1, 0) > 0;
}

static void on_connection(struct watch *watch, uint32_t events)
{
    struct listener *listener = container_of(watch, struct listening_socket, watch)->listener;

    (void)events;
    for (int i = 0; i < ACCEPTS_AT_ONCE; i++)
        if (!accept_one(listener, watch->fd) || !has_more_to_accept(listener, watch->fd))
            break;
}

int listener_open(struct listener *listener)
{
    list_init(&listener->awaiting_hello);
    list_init(&listener->awaiting_proof);
    listener->hello_timeout = earlier(listener->peer_timeout, FIRST_HELLO_TIMEOUT);
    listener->pending_max = (int)earlier(later(fd_limit() / 4, PENDING_MIN), LISTENER_PENDING_MAX);
    open_spare(listener);
    return listener->spare_fd < 0 ? fail_errno("cannot reserve a descriptor") : 0;
}

int listener_add(struct listener *listener, int fd)
{
    assert(listener->socket_count < LISTENER_SOCKETS_MAX);
    struct listening_socket *socket = &listener->sockets[listener->socket_count];
    int rc = poller_add(listener->poller, &socket->watch, fd, EPOLLIN, on_connection);

    if (rc < 0) {
        fd_close(&fd);
        return rc;
    }
    socket->listener = listener;
    listener->socket_count++;
    return 0;
}

void listener_close(struct listener *listener)
{
    if (!listener->pending_max)
        return;
    close_sockets(listener);
    while (drop_oldest(&listener->awaiting_hello) || drop_oldest(&listener->awaiting_proof))
        continue;
    timer_stop(&listener->pause);
    fd_close(&listener->spare_fd);
    error_clear(&listener->encryption_refusal);
    listener->pending_max = 0;
}
