/* Reads frames from a stream: many small ones in one call, a large payload straight into place. */
#include "net/socket.h"
#include "progress/worker.h"
#include "transport/control_link.h"
#include "transport/thresholds.h"
#include "util/fd.h"

#include <stdlib.h>

enum { SHORT_READ_AHEAD = 512, LARGE_PAYLOAD = TCP_READ_AHEAD / 2 };

static bool is_control(const struct control_link *stream)
{
    return stream->frame.type >= FRAME_FIRST_CONTROL;
}

static int begin_frame(struct control_link *stream)
{
    struct path *path = &stream->path;
    size_t length = stream->frame.length;

    if (!is_control(stream) && path->events)
        return path_begin(path, &stream->frame);
    if (!is_control(stream) || length > CONTROL_PAYLOAD_MAX)
        return fail(EPROTO, "it sent junk on the control link");
    if (length && !(stream->payload = malloc(length)))
        return fail_memory("a control frame");
    path->sink = (struct sink){.at = stream->payload, .room = length, .left = length};
    return 0;
}

static int end_frame(struct control_link *stream)
{
    if (!is_control(stream))
        return stream->path.events->end(stream->path.owner);

    bool has_fd = stream->frame.type == FRAME_PROPOSE || stream->frame.type == FRAME_REGION_FD;
    stream->control(stream, &stream->frame, reader_on(stream->payload, stream->frame.length),
                    has_fd ? stream->passed : -1);
    free(stream->payload);
    stream->payload = NULL;
    if (has_fd)
        fd_close(&stream->passed);
    return 0;
}

/* Returns whether the header is now whole. */
static bool take_header(struct control_link *stream, struct reader *input)
{
    size_t size = frame_header_size(stream->header_size ? stream->header[0] : input->at[0]);

    if (!stream->header_size && input->left >= size) {
        frame_load(&stream->frame, get_part(input, size).at);
        return true;
    }
    size_t part = min_size(size - stream->header_size, input->left);
    get_bytes(input, stream->header + stream->header_size, part);
    stream->header_size += part;
    if (stream->header_size < size)
        return false;
    stream->header_size = 0;
    frame_load(&stream->frame, stream->header);
    return true;
}

static int take_frames(struct control_link *stream, struct reader input)
{
    struct sink *sink = &stream->path.sink;
    int rc = 0;

    while (input.left && rc >= 0 && !stream->path.error) {
        if (!sink->left && (!take_header(stream, &input) || (rc = begin_frame(stream)) < 0))
            break;
        struct reader part = get_part(&input, min_size(input.left, sink->left));
        sink_fill(sink, part.at, part.left);
        if (!sink->left)
            rc = end_frame(stream);
    }
    return rc;
}

int stream_explain_end(const struct control_link *stream, int error)
{
    if (!error)
        error = stream->write_error;
    if (!error || error == -ECONNRESET || error == -EPIPE)
        return fail(ECONNRESET, "its connection closed without a goodbye, so it has died, or gone "
                                "in the middle of a transfer");
    if (error == STREAM_UNACKNOWLEDGED)
        return fail(ECONNRESET,
                    "its host has acknowledged nothing for peer_timeout (%g s), so it "
                    "is down or cut off, or the path drops large packets",
                    in_seconds(stream->peer_timeout));
    if (error == -ETIMEDOUT || error == -EHOSTUNREACH || error == -ENETUNREACH)
        return fail(ECONNRESET,
                    "its host has not answered for peer_timeout (%g s), so it is down or "
                    "cut off",
                    in_seconds(stream->peer_timeout));
    return fail(ECONNRESET, "its connection broke: %s", strerror(-error));
}

bool stream_read(struct control_link *stream)
{
    struct path *path = &stream->path;
    struct sink *sink = &path->sink;
    size_t direct = stream->discarding ? 0 : min_size(sink->left, sink->room);
    /* One large payload suggests another, which should not land in the buffer. */
    size_t ahead = stream->frame.length >= LARGE_PAYLOAD && direct == sink->left ? SHORT_READ_AHEAD
                                                                                 : TCP_READ_AHEAD;
    struct iovec pieces[] = {{sink->at, direct}, {worker_read_buffer(path->worker), ahead}};
    ssize_t got = socket_read(stream->watch.fd, pieces + !direct, direct ? 2 : 1,
                              stream->is_tcp ? NULL : &stream->passed);
    int rc = 0;

    if (got == -EAGAIN)
        return false;
    if (got <= 0) {
        path_break(path, stream_explain_end(stream, (int)got));
        return true;
    }
    if (stream->discarding)
        return true;
    direct = min_size(direct, (size_t)got);
    sink_advance(sink, direct, direct);
    if (direct && !sink->left)
        rc = end_frame(stream);
    if (rc >= 0)
        rc = take_frames(stream, reader_on(worker_read_buffer(path->worker), (size_t)got - direct));
    if (rc < 0)
        path_break(path, rc);
    return true;
}
