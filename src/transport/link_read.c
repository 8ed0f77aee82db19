/* Reads a control link: many small frames in one call, and a large payload straight into place. */
#include "transport/control_link.h"

#include "util/fd.h"

#include <stdlib.h>

enum { SHORT_READ_AHEAD = 512, LARGE_PAYLOAD = TCP_READ_AHEAD / 2 };

static bool is_control(const struct control_link *link)
{
    return link->frame.type >= FRAME_FIRST_CONTROL;
}

static int begin_frame(struct control_link *link)
{
    size_t length = link->frame.length;

    if (link->discarding) {
        link->control_sink = (struct sink){.left = length};
        link->sink = &link->control_sink;
        return 0;
    }
    if (!is_control(link) && link->data_path) {
        link->sink = &link->data_path->sink;
        return path_begin(link->data_path, &link->frame);
    }
    if (!is_control(link) || length > CONTROL_PAYLOAD_MAX)
        return control_link_junk();
    if (length && !(link->payload = malloc(length)))
        return fail_memory("a control frame");
    link->control_sink = (struct sink){.at = link->payload, .room = length, .left = length};
    link->sink = &link->control_sink;
    return 0;
}

static int end_frame(struct control_link *link)
{
    if (link->discarding) {
        link->is_final |= link->frame.type == FRAME_LEAVE || link->frame.type == FRAME_HANG_UP;
        return 0;
    }
    if (!is_control(link)) {
        link->stream.must_report |= frame_may_be_lent(&link->frame);
        return link->data_path->events->end(link->data_path->owner);
    }

    bool has_fd = link->frame.type == FRAME_PROPOSE || link->frame.type == FRAME_REGION_FD ||
                  link->frame.type == FRAME_SEGMENT;
    link->received(link, &link->frame, reader_on(link->payload, link->frame.length),
                   has_fd ? link->received_fd : -1);
    free(link->payload);
    link->payload = NULL;
    if (has_fd)
        fd_close(&link->received_fd);
    return 0;
}

/* Returns whether the header is now whole. */
static bool take_header(struct control_link *link, struct reader *input)
{
    size_t size = frame_header_size(link->header_size ? link->header[0] : input->at[0]);

    if (!link->header_size && input->left >= size) {
        frame_load(&link->frame, get_part(input, size).at);
        return true;
    }
    size_t part = min_size(size - link->header_size, input->left);
    get_bytes(input, link->header + link->header_size, part);
    link->header_size += part;
    if (link->header_size < size)
        return false;
    link->header_size = 0;
    frame_load(&link->frame, link->header);
    return true;
}

/* Takes the next frame, or as much of it as `input` has. */
static int take_frame(struct control_link *link, struct reader *input)
{
    struct path *path = link->data_path;

    if (!link->sink->left) {
        if (!take_header(link, input))
            return 0;
        if (UNLIKELY(link->frame.type == FRAME_ACK))
            return link_take_ack(link, &link->frame);
        link->stream.received += frame_header_size(link->frame.type);
        if (LIKELY(path && !is_control(link) && link->frame.length <= input->left)) {
            link->stream.received += link->frame.length;
            link->stream.must_report |= frame_may_be_lent(&link->frame);
            return path->events->whole(path->owner, &link->frame,
                                       get_part(input, link->frame.length).at);
        }
        int rc = begin_frame(link);
        if (rc < 0)
            return rc;
    }
    struct reader part = get_part(input, min_size(input->left, link->sink->left));
    sink_fill(link->sink, part.at, part.left);
    link->stream.received += part.left;
    return link->sink->left ? 0 : end_frame(link);
}

/* A data path that has broken takes no more frames, and the link cannot skip just those. */
static bool takes_input(struct control_link *link)
{
    if (UNLIKELY(link->data_path && link->data_path->failure.code))
        link->has_dropped_input = link->is_final = true;
    return !link->failure.code && !link->has_dropped_input;
}

/* A new connection opens with a count. What follows may be the middle of a payload. */
static ssize_t read_count(struct control_link *link)
{
    struct iovec room = {link->header + link->header_size, FRAME_LONG_SIZE - link->header_size};
    ssize_t got = connection_read(&link->connection, &room, 1, NULL);
    struct frame frame;

    if (got <= 0 || (link->header_size += (size_t)got) < FRAME_LONG_SIZE)
        return got;
    link->header_size = 0;
    frame_load(&frame, link->header);
    int rc = frame.type == FRAME_ACK ? link_take_ack(link, &frame) : control_link_junk();
    if (rc < 0)
        control_link_break(link, rc);
    return got;
}

/* How much to read beyond the `direct` bytes of a payload. */
static size_t read_ahead(const struct control_link *link, size_t direct)
{
    /* A descriptor comes with its frame's first byte, and the next must not replace it too soon. */
    if (UNLIKELY(link->header_size) && link->received_fd != -1)
        return frame_header_size(link->header[0]) - link->header_size;
    /* One large payload suggests another, which should not land in the buffer. */
    return link->frame.length >= LARGE_PAYLOAD && direct == link->sink->left ? SHORT_READ_AHEAD
                                                                             : TCP_READ_AHEAD;
}

static ssize_t read_frames(struct control_link *link)
{
    struct sink *sink = link->sink;
    uint8_t *buffer = worker_read_buffer(link->worker);
    size_t direct = sink->left && takes_input(link) ? min_size(sink->left, sink->room) : 0;
    struct iovec pieces[] = {{sink->at, direct}, {buffer, read_ahead(link, direct)}};
    ssize_t got = connection_read(&link->connection, pieces + !direct, direct ? 2 : 1,
                                  link->is_tcp ? NULL : &link->received_fd);
    int rc = 0;

    if (got <= 0)
        return got;
    if (direct) {
        direct = min_size(direct, (size_t)got);
        sink_advance(sink, direct, direct);
        link->stream.received += direct;
        rc = sink->left ? 0 : end_frame(link);
    }
    struct reader input = reader_on(buffer, (size_t)got - direct);
    while (input.left && rc >= 0 && takes_input(link))
        rc = take_frame(link, &input);
    if (rc < 0)
        control_link_break(link, rc);
    return got;
}

bool control_link_read(struct control_link *link)
{
    bool moved = false;

    while (link->stream.state != STREAM_DOWN) {
        ssize_t got =
            LIKELY(link->stream.state == STREAM_FLOWING) ? read_frames(link) : read_count(link);
        if (got == -EAGAIN)
            break;
        moved = true;
        if (got <= 0)
            link_lose_connection(link, link->write_error ? link->write_error : (int)got);
        if (got <= 0 || link->failure.code || !connection_has_input(&link->connection))
            break;
    }
    if (moved && link->is_resumable)
        link_answer_input(link);
    return moved;
}
