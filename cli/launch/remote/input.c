/* Carries standard input to rank 0 on another host. */
#include "launch/remote/input.h"

#include "util/error.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define BACKGROUND_PAUSE (200 * MILLISECOND)

static void on_retry(struct timer *timer)
{
    struct feed *feed = container_of(timer, struct feed, retry);

    feed_more(feed, feed->wire);
}

static ssize_t peek_at_pipe(uint8_t *bytes)
{
    int copy[2];

    if (pipe2(copy, O_CLOEXEC) < 0)
        return -errno;
    ssize_t size = tee(STDIN_FILENO, copy[1], INPUT_PIECE, SPLICE_F_NONBLOCK);
    if (size > 0)
        size = read(copy[0], bytes, (size_t)size);
    size = size < 0 ? -errno : size;
    close(copy[0]);
    close(copy[1]);
    return size;
}

/* Copies the next piece without consuming it. Returns its size, or a negative errno. */
static ssize_t peek(uint8_t *bytes)
{
    struct stat input;
    ssize_t size;

    if (fstat(STDIN_FILENO, &input) < 0)
        return -errno;
    if (S_ISFIFO(input.st_mode))
        return peek_at_pipe(bytes);
    if (S_ISSOCK(input.st_mode))
        size = recv(STDIN_FILENO, bytes, INPUT_PIECE, MSG_PEEK | MSG_DONTWAIT);
    else if (S_ISREG(input.st_mode))
        size = pread(STDIN_FILENO, bytes, INPUT_PIECE, lseek(STDIN_FILENO, 0, SEEK_CUR));
    else
        return -ENOTSUP;
    return size < 0 ? -errno : size;
}

/* For a terminal or another device, which allows no peeking. */
static ssize_t read_piece(uint8_t *bytes)
{
    /* In the background, what is typed is for the shell: reading must fail, and not stop us. */
    void (*before)(int) = signal(SIGTTIN, SIG_IGN);
    ssize_t size = read(STDIN_FILENO, bytes, INPUT_PIECE);

    size = size < 0 ? -errno : size;
    signal(SIGTTIN, before);
    return size;
}

void feed_consume(struct feed *feed, size_t size)
{
    static uint8_t dropped[INPUT_PIECE];

    size = min_size(size, feed->peeked);
    feed->peeked -= size;
    /* If another process has taken those bytes meanwhile, a read would block. */
    if (size && poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, 0) > 0 &&
        read(STDIN_FILENO, dropped, size) < 0)
        feed->peeked = 0;
}

static void send_piece(struct feed *feed)
{
    static uint8_t piece[INPUT_PIECE];
    ssize_t size = peek(piece);

    feed->peeked = size > 0 ? (size_t)size : 0;
    if (size < 0 && size != -EAGAIN)
        size = read_piece(piece);
    if (size == -EAGAIN || size == -EINTR || (size == -EIO && isatty(STDIN_FILENO)))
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
    /* A pipe of one page is writable only when it is empty, which tells that all was read. */
    fcntl(ends[1], F_SETPIPE_SZ, 1);
    intake->wire = wire;
    intake->fd = ends[1];
    intake->blocked.fd = -1;
    wire_send(wire, MESSAGE_HUNGRY, 0, NULL, 0);
    return ends[0];
}

void intake_report(struct intake *intake)
{
    int unread;

    if (!intake->wire || ioctl(intake->fd, FIONREAD, &unread) < 0 ||
        (size_t)unread >= intake->unreported)
        return;
    wire_send(intake->wire, MESSAGE_CONSUMED, (int)intake->unreported - unread, NULL, 0);
    intake->unreported = (size_t)unread;
}

void intake_close(struct intake *intake)
{
    if (!intake->wire)
        return;
    intake_report(intake);
    poller_remove(intake->wire->poller, &intake->blocked);
    close(intake->fd);
    intake->wire = NULL;
}

static void ask_for_more(struct intake *intake)
{
    poller_remove(intake->wire->poller, &intake->blocked);
    /* The pipe is empty, unless the rank has enlarged it. Either way the piece is the rank's. */
    wire_send(intake->wire, MESSAGE_CONSUMED, (int)intake->unreported, NULL, 0);
    intake->unreported = 0;
    wire_send(intake->wire, MESSAGE_HUNGRY, 0, NULL, 0);
}

static void on_writable(struct watch *watch, uint32_t events)
{
    struct intake *intake = container_of(watch, struct intake, blocked);

    if (events & EPOLLERR) { /* no reader is left */
        intake_close(intake);
        return;
    }
    if (!intake->rest.left) {
        ask_for_more(intake);
        return;
    }
    ssize_t written = write(intake->fd, intake->rest.at, intake->rest.left);
    if (written > 0) {
        get_part(&intake->rest, (size_t)written);
        intake->unreported += (size_t)written;
    } else if (errno != EAGAIN && errno != EINTR) {
        intake_close(intake);
    }
}

bool intake_take(struct intake *intake, struct reader piece)
{
    if (!intake->wire || intake->blocked.fd >= 0 || piece.left > sizeof intake->piece)
        return false;
    intake->rest = reader_on(intake->piece, piece.left);
    get_bytes(&piece, intake->piece, piece.left);
    if (!intake->rest.left ||
        poller_add(intake->wire->poller, &intake->blocked, intake->fd, EPOLLOUT, on_writable) < 0)
        intake_close(intake);
    return true;
}
