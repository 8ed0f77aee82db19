/* Messages between the launcher and an agent. */
#include "launch/remote/wire.h"

#include "util/error.h"
#include "util/fd.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <wireup/wireup.h>

/* Changes whenever the messages do. */
enum { PROTOCOL = 2 };

/* A header is the type (1 byte), the number (4) and the body's size (4). */
enum { MARK_SIZE = 5, HEADER_SIZE = 9, BODY_MAX = 1024 * MIB };
enum { READ_SIZE = 64 * KIB, READS_TO_DRAIN = 64 };

struct words agent_version(void)
{
    struct words version;

    snprintf(version.text, sizeof version, "%s (protocol %d)", wu_version(), PROTOCOL);
    return version;
}

static struct reader backlog_view(const struct backlog *backlog)
{
    return reader_on(backlog->bytes ? backlog->bytes + backlog->start : NULL,
                     backlog->end - backlog->start);
}

static void backlog_add(struct backlog *backlog, const void *bytes, size_t size)
{
    if (!size)
        return;
    if (backlog->end + size > backlog->capacity) {
        struct reader kept = backlog_view(backlog);
        size_t capacity = 2 * kept.left + size;
        uint8_t *moved = reallocate(NULL, capacity, 1);
        if (kept.at)
            memcpy(moved, kept.at, kept.left);
        free(backlog->bytes);
        *backlog = (struct backlog){moved, 0, kept.left, capacity};
    }
    memcpy(backlog->bytes + backlog->end, bytes, size);
    backlog->end += size;
}

/* SIZE_MAX drops all. */
static void backlog_drop(struct backlog *backlog, size_t size)
{
    backlog->start += min_size(size, backlog->end - backlog->start);
    if (backlog->start < backlog->end)
        return;
    free(backlog->bytes);
    *backlog = (struct backlog){0};
}

/* A login shell's start-up files may print anything. */
static void seek_hello(struct wire *wire)
{
    struct reader seen = backlog_view(&wire->received);
    uint8_t mark[MARK_SIZE];
    struct writer writer = writer_on(mark, sizeof mark);

    put_number(&writer, AGENT_HELLO, 1);
    put_number(&writer, AGENT_MAGIC, 4);
    const uint8_t *found = seen.left ? memmem(seen.at, seen.left, mark, sizeof mark) : NULL;
    wire->seeking = !found;
    backlog_drop(&wire->received,
                 found ? (size_t)(found - seen.at) : seen.left - min_size(seen.left, MARK_SIZE));
}

/* Returns false if they are garbled. */
static bool take_messages(struct wire *wire)
{
    for (struct reader rest; (rest = backlog_view(&wire->received)).left >= HEADER_SIZE;) {
        uint64_t type = get_number(&rest, 1);
        int number = get_int(&rest);
        size_t size = get_number(&rest, 4);
        if (type < AGENT_HELLO || type >= AGENT_TYPES || size > BODY_MAX)
            return false;
        if (size > rest.left)
            break;
        struct message message = {(enum agent_message)type, number, get_part(&rest, size)};
        if (!wire->take(wire, &message))
            return false;
        backlog_drop(&wire->received, HEADER_SIZE + size);
    }
    return true;
}

/* Returns whether there may be more. */
static bool read_once(struct wire *wire)
{
    static uint8_t bytes[READ_SIZE];
    ssize_t size = read(wire->in.fd, bytes, sizeof bytes);

    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return false;
    if (size > 0) {
        backlog_add(&wire->received, bytes, (size_t)size);
        if (wire->seeking)
            seek_hello(wire);
        if (wire->seeking || take_messages(wire))
            return true;
    }
    poller_discard(wire->poller, &wire->in);
    wire->ended(wire, size > 0);
    return false;
}

static void on_readable(struct watch *watch, uint32_t events)
{
    (void)events;
    read_once(container_of(watch, struct wire, in));
}

void wire_drain(struct wire *wire)
{
    for (int i = 0; i < READS_TO_DRAIN && wire->in.fd >= 0 && read_once(wire); i++)
        continue;
}

static void on_writable(struct watch *watch, uint32_t events);

static void flush(struct wire *wire)
{
    struct reader rest = backlog_view(&wire->unsent);
    ssize_t written = write(wire->out, rest.at, rest.left);

    if (written < 0 && errno != EAGAIN && errno != EINTR) {
        wire_hang_up(wire);
        return;
    }
    backlog_drop(&wire->unsent, written > 0 ? (size_t)written : 0);
    if (!wire_busy(wire))
        poller_remove(wire->poller, &wire->blocked);
    else if (wire->blocked.fd < 0 &&
             poller_add(wire->poller, &wire->blocked, wire->out, EPOLLOUT, on_writable) < 0)
        wire_hang_up(wire);
}

static void on_writable(struct watch *watch, uint32_t events)
{
    (void)events;
    flush(container_of(watch, struct wire, blocked));
}

void wire_send(struct wire *wire, enum agent_message type, int number, const void *body,
               size_t size)
{
    uint8_t header[HEADER_SIZE];
    struct writer writer = writer_on(header, sizeof header);

    if (wire->out < 0)
        return;
    put_number(&writer, type, 1);
    put_number(&writer, (uint32_t)number, 4);
    put_number(&writer, size, 4);
    backlog_add(&wire->unsent, header, sizeof header);
    backlog_add(&wire->unsent, body, size);
    if (wire->blocked.fd < 0)
        flush(wire);
}

bool wire_busy(const struct wire *wire)
{
    return wire->unsent.end > 0;
}

void wire_hang_up(struct wire *wire)
{
    poller_remove(wire->poller, &wire->blocked);
    fd_close(&wire->out);
    backlog_drop(&wire->unsent, SIZE_MAX);
}

int wire_open(struct wire *wire, int in, int out)
{
    wire->out = out;
    wire->blocked.fd = -1;
    fcntl(in, F_SETFL, O_NONBLOCK);
    fcntl(out, F_SETFL, O_NONBLOCK);
    int rc = poller_add(wire->poller, &wire->in, in, EPOLLIN, on_readable);
    if (rc < 0)
        close(in);
    return rc;
}

void wire_close(struct wire *wire)
{
    wire_hang_up(wire);
    poller_discard(wire->poller, &wire->in);
    backlog_drop(&wire->received, SIZE_MAX);
}
