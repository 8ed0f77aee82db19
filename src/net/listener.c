/* Accepts connections and runs their handshakes. */
#include "net/listener.h"

#include "net/socket.h"
#include "util/error.h"
#include "util/fd.h"

#include <assert.h>
#include <fcntl.h>
#include <stdlib.h>

enum { ACCEPTS_AT_ONCE = 64, PENDING_MIN = 4, SILENCE_GROWTH = 4 };
#define FIRST_SILENCE_MAX (10 * SECOND)
#define PAUSE_WHEN_FULL SECOND
#define PAUSE_AFTER_ERROR (100 * MILLISECOND)

struct caller {
    struct list link;
    struct listener *listener;
    struct watch watch;
    struct timer silence;
    int64_t silence_max;
    struct handshake handshake;
};

static void listen_for(struct listener *listener, uint32_t events)
{
    for (int i = 0; i < listener->socket_count; i++)
        poller_change(listener->poller, &listener->sockets[i].watch, events);
}

/* Forgets the caller and returns its descriptor. */
static int release(struct caller *caller)
{
    struct listener *listener = caller->listener;
    int fd = poller_remove(listener->poller, &caller->watch);

    list_remove(&caller->link);
    timer_stop(&caller->silence);
    free(caller);
    listener->pending--;
    timer_stop(&listener->pause);
    listen_for(listener, EPOLLIN);
    return fd;
}

static void drop(struct caller *caller)
{
    int fd = release(caller);

    fd_close(&fd);
}

/* A rank that is dropped here dials again. */
static bool drop_oldest(struct list *callers)
{
    struct list *oldest = list_pop(callers);

    if (oldest)
        drop(container_of(oldest, struct caller, link));
    return oldest;
}

/* This may be a rank that went to compute before its connect had finished, and so before it could
 * send its hello. It will dial again, and must then be given longer. */
static void on_silence(struct timer *timer)
{
    struct caller *caller = container_of(timer, struct caller, silence);
    struct listener *listener = caller->listener;

    if (caller->handshake.length == 0)
        listener->silence_max = later(listener->silence_max, SILENCE_GROWTH * caller->silence_max);
    drop(caller);
}

static void answer(struct caller *caller)
{
    struct listener *listener = caller->listener;
    enum hello_status status = HELLO_ACCEPTED;
    uint8_t nonce[NONCE_SIZE];

    if (listener->events->greeted)
        status = listener->events->greeted(listener, caller->handshake.rank);
    secret_random(nonce, sizeof nonce);
    handshake_answer(&caller->handshake, status,
                     status == HELLO_NO_DESCRIPTORS ? (uint32_t)fd_limit() : 0, nonce);
    /* It may now compute for as long as it likes. */
    timer_stop(&caller->silence);
    list_remove(&caller->link);
    list_append(&listener->greeted, &caller->link);
}

static void note_refusal(struct listener *listener, const struct handshake *handshake)
{
    listener->wrong_keys += handshake->status == HELLO_WRONG_KEY;
    if (handshake->status == HELLO_WRONG_VERSION) {
        listener->wrong_releases++;
        listener->last_wrong_release = handshake->detail;
    }
    log_say(listener->log, LOG_DEBUG, "refused a connection in the handshake (verdict %d)",
            handshake->status);
}

static void on_input(struct watch *watch, uint32_t events)
{
    struct caller *caller = container_of(watch, struct caller, watch);
    struct listener *listener = caller->listener;
    struct handshake *handshake = &caller->handshake;
    uint8_t bytes[GREETING_SIZE];
    ssize_t got = socket_read_bytes(watch->fd, bytes, handshake_wants(handshake));

    (void)events;
    if (got == -EAGAIN)
        return;
    if (got <= 0) {
        drop(caller);
        return;
    }
    handshake_input(handshake, bytes, (size_t)got);
    if (handshake->state == HANDSHAKE_AWAITS_ANSWER)
        answer(caller);
    /* A new socket has room for this. If it fails even so, the dialler must not be left waiting. */
    size_t size = handshake->output_size;
    bool answered =
        !size || socket_write_bytes(watch->fd, handshake->output, size) == (ssize_t)size;
    if (handshake->state == HANDSHAKE_REFUSED) {
        note_refusal(listener, handshake);
        drop(caller);
    } else if (!answered) {
        drop(caller);
    } else if (handshake->state == HANDSHAKE_DONE) {
        int rank = handshake->rank;
        listener->events->accepted(listener, release(caller), rank);
    }
}

void listener_take(struct listener *listener, int fd)
{
    struct caller *caller = calloc(1, sizeof *caller);

    if (!caller || poller_add(listener->poller, &caller->watch, fd, EPOLLIN, on_input) < 0) {
        free(caller);
        fd_close(&fd);
        return;
    }
    caller->listener = listener;
    handshake_accept(&caller->handshake, listener->self);
    list_append(&listener->silent, &caller->link);
    listener->pending++;
    caller->silence_max = listener->silence_max;
    timer_start(listener->poller, &caller->silence, caller->silence_max, on_silence);
    on_input(&caller->watch, EPOLLIN);
}

static void on_pause_over(struct timer *timer)
{
    struct listener *listener = container_of(timer, struct listener, pause);

    if (listener->pending >= listener->pending_max)
        drop_oldest(&listener->greeted);
    listen_for(listener, EPOLLIN);
}

static void take_a_pause(struct listener *listener, int64_t span)
{
    listen_for(listener, 0);
    timer_start(listener->poller, &listener->pause, span, on_pause_over);
}

static void open_spare(struct listener *listener)
{
    listener->spare = FD_OPEN(fcntl(listener->poller->fd, F_DUPFD_CLOEXEC, 0));
}

/* Left in the backlog, the dialler would wait for ever and the socket would stay readable. */
static int turn_away(struct listener *listener, int socket)
{
    static const uint8_t nonce[NONCE_SIZE];
    struct handshake handshake;
    uint8_t hello[GREETING_SIZE];

    fd_close(&listener->spare);
    int fd = socket_accept(socket), rc = fd < 0 ? fd : 0;
    if (fd >= 0) {
        handshake_accept(&handshake, listener->self);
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

/* Returns whether to try for another. `waiting` says that the socket is known to be readable: a
 * process without descriptors gets EMFILE from an empty backlog too. */
static bool accept_one(struct listener *listener, int socket, bool waiting)
{
    if (listener->pending >= listener->pending_max) {
        if (!waiting)
            return false;
        if (!drop_oldest(&listener->silent)) {
            take_a_pause(listener, PAUSE_WHEN_FULL);
            return false;
        }
    }
    int fd = socket_accept(socket);
    if (fd >= 0) {
        listener_take(listener, fd);
        return true;
    }
    if (fd == -EMFILE)
        fd = !waiting || drop_oldest(&listener->silent) ? 0 : turn_away(listener, socket);
    if (fd < 0 && fd != -EAGAIN && fd != -ECONNABORTED)
        take_a_pause(listener, PAUSE_AFTER_ERROR);
    return false;
}

static void on_connection(struct watch *watch, uint32_t events)
{
    struct listener *listener = container_of(watch, struct listening, watch)->listener;

    (void)events;
    for (int i = 0; i < ACCEPTS_AT_ONCE && accept_one(listener, watch->fd, i == 0); i++)
        continue;
}

int listener_open(struct listener *listener)
{
    list_init(&listener->silent);
    list_init(&listener->greeted);
    listener->silence_max = earlier(listener->peer_timeout, FIRST_SILENCE_MAX);
    listener->pending_max = (int)earlier(later(fd_limit() / 4, PENDING_MIN), LISTENER_PENDING_MAX);
    open_spare(listener);
    return listener->spare < 0 ? fail_errno("cannot reserve a descriptor") : 0;
}

int listener_add(struct listener *listener, int fd)
{
    assert(listener->socket_count < LISTENER_SOCKETS_MAX);
    struct listening *socket = &listener->sockets[listener->socket_count];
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
    while (listener->socket_count)
        poller_discard(listener->poller, &listener->sockets[--listener->socket_count].watch);
    while (drop_oldest(&listener->silent) || drop_oldest(&listener->greeted))
        continue;
    timer_stop(&listener->pause);
    fd_close(&listener->spare);
    listener->pending_max = 0;
}
