/* Carries standard input to rank 0 on another host. */
#include "launch/remote/stdin.h"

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
    struct stdin_sender *sender = container_of(timer, struct stdin_sender, retry);

    stdin_send_next(sender, sender->conn);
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

void stdin_consume(struct stdin_sender *sender, size_t size)
{
    static uint8_t dropped[INPUT_PIECE];

    size = min_size(size, sender->peeked);
    sender->peeked -= size;
    /* If another process has taken those bytes meanwhile, a read would block. */
    if (size && poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, 0) > 0 &&
        read(STDIN_FILENO, dropped, size) < 0)
        sender->peeked = 0;
}

static void send_piece(struct stdin_sender *sender)
{
    static uint8_t piece[INPUT_PIECE];
    ssize_t size = peek(piece);

    sender->peeked = size > 0 ? (size_t)size : 0;
    if (size < 0 && size != -EAGAIN)
        size = read_piece(piece);
    if (size == -EAGAIN || size == -EINTR || (size == -EIO && isatty(STDIN_FILENO)))
        timer_start(sender->poller, &sender->retry, BACKGROUND_PAUSE, on_retry);
    else
        framed_send(sender->conn, AGENT_STDIN, 0, piece, size > 0 ? (size_t)size : 0);
}

static void on_readable(struct watch *watch, uint32_t events)
{
    struct stdin_sender *sender = container_of(watch, struct stdin_sender, watch);

    (void)events;
    poller_remove(sender->poller, watch);
    send_piece(sender);
}

void stdin_send_next(struct stdin_sender *sender, struct framed_conn *conn)
{
    stdin_sender_close(sender);
    sender->conn = conn;
    sender->poller = conn->poller;
    /* epoll refuses files and /dev/null, which never block. */
    if (poller_add(conn->poller, &sender->watch, STDIN_FILENO, EPOLLIN, on_readable) < 0)
        send_piece(sender);
}

void stdin_sender_close(struct stdin_sender *sender)
{
    if (!sender->conn)
        return;
    poller_remove(sender->poller, &sender->watch);
    timer_stop(&sender->retry);
    sender->conn = NULL;
}

int stdin_receiver_open(struct stdin_receiver *receiver, struct framed_conn *conn)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno("cannot create a pipe for the input of rank 0");
    fcntl(ends[1], F_SETFL, O_NONBLOCK);
    /* A pipe of one page is writable only when it is empty, which tells that all was read. */
    fcntl(ends[1], F_SETPIPE_SZ, 1);
    receiver->conn = conn;
    receiver->fd = ends[1];
    receiver->blocked.fd = -1;
    framed_send(conn, AGENT_STDIN_WANTED, 0, NULL, 0);
    return ends[0];
}

void stdin_report_read(struct stdin_receiver *receiver)
{
    int unread;

    if (!receiver->conn || ioctl(receiver->fd, FIONREAD, &unread) < 0 ||
        (size_t)unread >= receiver->unreported)
        return;
    framed_send(receiver->conn, AGENT_STDIN_READ, (int)receiver->unreported - unread, NULL, 0);
    receiver->unreported = (size_t)unread;
}

void stdin_receiver_close(struct stdin_receiver *receiver)
{
    if (!receiver->conn)
        return;
    stdin_report_read(receiver);
    poller_remove(receiver->conn->poller, &receiver->blocked);
    close(receiver->fd);
    receiver->conn = NULL;
}

static void ask_for_more(struct stdin_receiver *receiver)
{
    poller_remove(receiver->conn->poller, &receiver->blocked);
    /* The pipe is empty, unless the rank has enlarged it. Either way the piece is the rank's. */
    framed_send(receiver->conn, AGENT_STDIN_READ, (int)receiver->unreported, NULL, 0);
    receiver->unreported = 0;
    framed_send(receiver->conn, AGENT_STDIN_WANTED, 0, NULL, 0);
}

static void on_writable(struct watch *watch, uint32_t events)
{
    struct stdin_receiver *receiver = container_of(watch, struct stdin_receiver, blocked);

    if (events & EPOLLERR) { /* no reader is left */
        stdin_receiver_close(receiver);
        return;
    }
    if (!receiver->rest.left) {
        ask_for_more(receiver);
        return;
    }
    ssize_t written = write(receiver->fd, receiver->rest.at, receiver->rest.left);
    if (written > 0) {
        get_part(&receiver->rest, (size_t)written);
        receiver->unreported += (size_t)written;
    } else if (errno != EAGAIN && errno != EINTR) {
        stdin_receiver_close(receiver);
    }
}

bool stdin_receive(struct stdin_receiver *receiver, struct reader piece)
{
    if (!receiver->conn || receiver->blocked.fd >= 0 || piece.left > sizeof receiver->piece)
        return false;
    receiver->rest = reader_on(receiver->piece, piece.left);
    get_bytes(&piece, receiver->piece, piece.left);
    if (!receiver->rest.left || poller_add(receiver->conn->poller, &receiver->blocked, receiver->fd,
                                           EPOLLOUT, on_writable) < 0)
        stdin_receiver_close(receiver);
    return true;
}
