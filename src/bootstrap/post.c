/* A connection of the join. */
#include "bootstrap/post.h"

#include "net/socket.h"
#include "util/error.h"
#include "util/fd.h"

#include <stdlib.h>

enum { NO_EVENT = -1 };

static int write_some(struct post *post)
{
    uint8_t head[LETTER_HEAD_SIZE];
    struct writer writer = writer_on(head, sizeof head);
    size_t of_head = min_size(post->sent, sizeof head), of_body = post->sent - of_head;
    struct iovec pieces[] = {{head + of_head, sizeof head - of_head},
                             {post->out.body + of_body, post->out.size - of_body}};

    put_number(&writer, post->out.type, 1);
    put_number(&writer, post->out.size, 4);
    ssize_t written = socket_write(post->watch.fd, pieces, 2, post->sent ? -1 : post->out.fd);
    if (written < 0)
        return written == -EAGAIN ? NO_EVENT : POST_BROKEN;
    post->sent += (size_t)written;
    if (post->sent < sizeof head + post->out.size)
        return NO_EVENT;
    poller_change(post->poller, &post->watch, EPOLLIN);
    return POST_SENT;
}

static bool make_room(struct post *post)
{
    struct reader head = reader_on(post->head, sizeof post->head);

    post->in.type = (enum letter_type)get_number(&head, 1);
    post->in.size = get_number(&head, 4);
    if (post->in.size == 0 || post->in.size > post->limit)
        return false;
    post->in.body = malloc(post->in.size);
    post->lacked_memory = !post->in.body;
    return post->in.body;
}

static int read_some(struct post *post)
{
    size_t head = sizeof post->head;
    uint8_t surplus;

    for (;;) {
        struct iovec room = {&surplus, 1};
        if (post->received < head)
            room = (struct iovec){post->head + post->received, head - post->received};
        else if (post->received < head + post->in.size)
            room = (struct iovec){post->in.body + (post->received - head),
                                  head + post->in.size - post->received};
        ssize_t got = socket_read(post->watch.fd, &room, 1, &post->in.fd);
        post->lacked_memory = got == -ENOMEM || got == -ENOBUFS;
        if (got <= 0)
            return got == -EAGAIN ? NO_EVENT : POST_HUNG_UP;
        post->received += (size_t)got;
        if (room.iov_base == &surplus || (post->received == head && !make_room(post)))
            return POST_BROKEN;
        if (post->received == head + post->in.size)
            return POST_RECEIVED;
    }
}

static void on_ready(struct watch *watch, uint32_t events)
{
    struct post *post = container_of(watch, struct post, watch);
    int event = events == EPOLLOUT ? write_some(post) : read_some(post);

    if (event != NO_EVENT)
        post->event(post, (enum post_event)event);
}

int post_open(struct post *post, struct poller *poller, int fd, size_t limit,
              void (*event)(struct post *, enum post_event))
{
    *post = (struct post){.event = event, .limit = limit, .in.fd = -1};

    int rc = poller_add(poller, &post->watch, fd, EPOLLIN, on_ready);
    if (rc < 0)
        fd_close(&fd);
    else
        post->poller = poller;
    return rc;
}

void post_close(struct post *post)
{
    if (!post->poller)
        return;
    poller_discard(post->poller, &post->watch);
    fd_close(&post->in.fd);
    free(post->in.body);
    *post = (struct post){0};
}

void post_send(struct post *post, struct letter letter)
{
    post->out = letter;
    poller_change(post->poller, &post->watch, EPOLLIN | EPOLLOUT);
}
