/* The launcher's standard output and error. */
#include "launch/local/console.h"

#include "common/common.h"
#include "util/error.h"

#include <limits.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { NOBODY = -1, LAUNCHER = -2 };

struct console_chunk {
    struct list link;
    int fd;
    size_t size, written;
    char bytes[];
};

/* Returns false if the rest must wait. The descriptor is shared with other processes, so it cannot
 * be made non-blocking; but once it polls as writable, PIPE_BUF bytes fit. */
static bool write_chunk(struct console_stream *stream, struct console_chunk *chunk)
{
    while (chunk->written < chunk->size && !stream->error) {
        size_t size = chunk->size - chunk->written;
        if (!stream->is_file && poll(&(struct pollfd){chunk->fd, POLLOUT, 0}, 1, 0) == 0)
            return false;
        ssize_t written = write(chunk->fd, chunk->bytes + chunk->written,
                                stream->is_file ? size : min_size(size, PIPE_BUF));
        if (written >= 0)
            chunk->written += (size_t)written;
        else if (errno != EINTR && errno != EAGAIN)
            stream->error = errno;
    }
    return true;
}

static void on_writable(struct watch *watch, uint32_t events);

static void flush(struct console *console)
{
    for (struct list *node; (node = list_pop(&console->chunks));) {
        struct console_chunk *chunk = container_of(node, struct console_chunk, link);
        struct console_stream *stream = &console->streams[chunk->fd];
        if (!write_chunk(stream, chunk)) {
            int rc =
                poller_add(console->sink.poller, &console->watch, chunk->fd, EPOLLOUT, on_writable);
            if (rc == 0) {
                list_append(console->chunks.next, node); /* back to the front */
                console->sink.busy = true;
                return;
            }
            stream->error = -rc;
        }
        console->sink.reader_gone[chunk->fd] = stream->error == EPIPE;
        free(chunk);
    }
    console->sink.busy = false;
}

static void on_writable(struct watch *watch, uint32_t events)
{
    struct console *console = container_of(watch, struct console, watch);

    (void)events;
    poller_remove(console->sink.poller, watch);
    flush(console);
    sink_resume(&console->sink);
}

static void put(struct console_chunk *chunk, const char *bytes, size_t size)
{
    memcpy(chunk->bytes + chunk->size, bytes, size);
    chunk->size += size;
}

static const char *next_line(const char *line, const char *end)
{
    const char *newline = memchr(line, '\n', (size_t)(end - line));

    return newline ? newline + 1 : end;
}

static void console_write(struct output_sink *sink, int fd, int rank, const char *bytes,
                          size_t size)
{
    struct console *console = container_of(sink, struct console, sink);
    int *mid_line = console->streams[fd].mid_line;
    const char *end = bytes + size;
    char label[16] = "";
    size_t room = size + 1, label_size = 0;

    if (console->label && rank != LAUNCHER)
        label_size = (size_t)snprintf(label, sizeof label, "[%d] ", rank);
    for (const char *line = bytes; label_size && line < end; line = next_line(line, end))
        room += label_size;

    struct console_chunk *chunk = allocate(1, sizeof *chunk + room);
    chunk->fd = fd;
    if (*mid_line != NOBODY && *mid_line != rank)
        put(chunk, "\n", 1);
    for (const char *line = bytes, *next; line < end; line = next) {
        next = label_size ? next_line(line, end) : end;
        if (*mid_line != rank)
            put(chunk, label, label_size);
        put(chunk, line, (size_t)(next - line));
        *mid_line = next[-1] == '\n' ? NOBODY : rank;
    }
    list_append(&console->chunks, &chunk->link);
    if (console->watch.fd < 0)
        flush(console);
}

void console_say(struct console *console, const char *format, ...)
{
    char text[2 * ERROR_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    char *line = new_text("wireup: %s\n", text);
    console_write(&console->sink, STDERR_FILENO, LAUNCHER, line, strlen(line));
    free(line);
}

void console_open(struct console *console, struct poller *poller, bool label)
{
    struct stat files[3] = {0};

    *console = (struct console){.sink = {poller, console_write, .terminal = isatty(STDOUT_FILENO),
                                         .typing = isatty(STDIN_FILENO)},
                                .label = label,
                                .watch.fd = -1};
    list_init(&console->chunks);
    list_init(&console->sink.waiters);
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++) {
        fstat(fd, &files[fd]);
        bool same = files[fd].st_dev == files[1].st_dev && files[fd].st_ino == files[1].st_ino;
        console->mid_line[fd] = NOBODY;
        console->streams[fd] = (struct console_stream){
            .is_file = S_ISREG(files[fd].st_mode), .mid_line = &console->mid_line[same ? 1 : fd]};
    }
}

void console_close(struct console *console)
{
    poller_remove(console->sink.poller, &console->watch);
    for (struct list *node; (node = list_pop(&console->chunks));)
        free(container_of(node, struct console_chunk, link));
}
