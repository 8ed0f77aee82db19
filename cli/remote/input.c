/* Carries standard input to rank 0 on another host. */
#include "remote/input.h"

#include "base/error.h"

#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#define BACKGROUND_PAUSE (200 * MILLISECOND)

static void on_retry(struct timer *timer)
{
    struct feed *feed = container_of(timer, struct feed, retry);

    feed_more(feed, feed->wire);
}

static void send_piece(struct feed *feed)
{
    static uint8_t piece[INPUT_PIECE];

    /* In the background, what is typed is for the shell: reading must fail, and not stop us. */
    void (*before)(int) = signal(SIGTTIN, SIG_IGN);
    ssize_t size = read(STDIN_FILENO, piece, sizeof piece);
    int error = size < 0 ? errno : 0;

    signal(SIGTTIN, before);
    if (error == EAGAIN || error == EINTR || (error == EIO && isatty(STDIN_FILENO)))
        timer_start(feed->wire->poller, &feed->retry, BACKGROUND_PAUSE, on_retry);
    else
        wire_send(feed->wire, MESSAGE_INPUT, 0, piece, size > 0 ? (size_t)size : 0);
}

static void on_readable(struct watch *watch, uint32_t events)
{
    struct feed *feed = container_of(watch, struct feed, watch);

    (void)events;
    poller_remove(feed->wire->poller, watch);
    send_piece(feed);
}

void feed_more(struct feed *feed, struct wire *wire)
{
    feed_close(feed);
    feed->wire = wire;
    /* epoll refuses files and /dev/null, which never block. */
    if (poller_add(wire->poller, &feed->watch, STDIN_FILENO, EPOLLIN, on_readable) < 0)
        send_piece(feed);
}

void feed_close(struct feed *feed)
{
    if (!feed->wire)
        return;
    poller_remove(feed->wire->poller, &feed->watch);
    timer_stop(&feed->retry);
    feed->wire = NULL;
}

int intake_open(struct intake *intake, struct wire *wire)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno("cannot create a pipe for the input of rank 0");
    fcntl(ends[1], F_SETFL, O_NONBLOCK);
    intake->wire = wire;
    intake->fd = ends[1];
    intake->blocked.fd = -1;
    wire_send(wire, MESSAGE_HUNGRY, 0, NULL, 0);
    return ends[0];
}

void intake_close(struct intake *intake)
{
    if (!intake->wire)
        return;
    poller_remove(intake->wire->poller, &intake->blocked);
    close(intake->fd);
    intake->wire = NULL;
}

static void on_writable(struct watch *watch, uint32_t events)
{
    struct intake *intake = container_of(watch, struct intake, blocked);
    ssize_t written = write(intake->fd, intake->rest.at, intake->rest.left);

    (void)events;
    if (written < 0 && errno != EAGAIN && errno != EINTR) {
        intake_close(intake);
        return;
    }
    get_part(&intake->rest, written > 0 ? (size_t)written : 0);
    if (!intake->rest.left) {
        poller_remove(intake->wire->poller, watch);
        wire_send(intake->wire, MESSAGE_HUNGRY, 0, NULL, 0);
    }
}

bool intake_take(struct intake *intake, struct reader piece)
{
    if (!intake->wire || intake->rest.left || piece.left > sizeof intake->piece)
        return false;
    intake->rest = reader_on(intake->piece, piece.left);
    get_bytes(&piece, intake->piece, piece.left);
    if (!intake->rest.left ||
        poller_add(intake->wire->poller, &intake->blocked, intake->fd, EPOLLOUT, on_writable) < 0)
        intake_close(intake);
    return true;
}
