/* Starts sends, puts and gets in the order of their calls. */
#include "proto/send.h"

#include "proto/context.h"
#include "proto/remote.h"
#include "proto/rndv.h"

#include <stdlib.h>

/* A burst of sends without credit looks for more after this many bytes. */
enum { LOOK_AFTER = 64 * KIB };

static void issue(struct wu_request *request)
{
    struct channel *channel = request->channel;
    struct frame *frame = &request->first_frame.frame;

    if (UNLIKELY(request->kind != REQUEST_SEND)) {
        remote_issue(request);
    } else if (LIKELY(channel_can_send_eager(channel, request->size) &&
                      !buffer_is_split(&request->buffer))) {
        credit_spend(&channel->credit, request->size);
        frame->type = FRAME_EAGER;
        frame->length = (uint32_t)request->size;
        frame->context = request->context_id;
        frame->tag = (uint64_t)request->entry.tag;
        request_send_first_frame(request);
    } else {
        rndv_send(request);
    }
}

/* 1 if it may start now, 0 if later, or the error that ends it. */
static int may_start(const struct wu_request *request)
{
    if (UNLIKELY(context_is_named(request->context_id)) && request->kind == REQUEST_SEND &&
        channel_queues(request->channel, request->context_id)->has_left)
        return -ECONNRESET;
    return request->is_notify ? remote_notify_may_start(request) : 1;
}

/* A put that ends in here calls it again. The outer loop does that work, to keep the stack flat. */
void send_resume(struct channel *channel)
{
    if (channel->is_resuming)
        return;
    channel->is_resuming = true;
    while (channel->path && !list_empty(&channel->waiting)) {
        struct wu_request *request =
            container_of(channel->waiting.next, struct wu_request, entry.link);
        int rc = may_start(request);
        if (rc == 0)
            break;
        list_remove(&request->entry.link);
        request->phase = PHASE_MOVING;
        if (rc < 0)
            request_end(request, rc);
        else
            issue(request);
    }
    channel->is_resuming = false;
}

void send_start(struct wu_request *request)
{
    struct channel *channel = request->channel;

    if (LIKELY(channel->path && list_empty(&channel->waiting) && may_start(request) == 1)) {
        issue(request);
    } else if (peer_is_gone(channel->peer)) {
        request_end(request, channel->peer->failure.code);
    } else {
        request->phase = PHASE_WAITING;
        list_append(&channel->waiting, &request->entry.link);
        send_resume(channel);
    }
}

/* Credit may have come back unseen. And a large send can afford to advance those before it, while
 * their buffers are still in the cache. But a look also flushes, so a burst seldom takes one. */
static void look_for_credit(struct channel *channel, size_t size)
{
    struct worker *worker = channel->proto->worker;

    channel->uncredited += FRAME_LONG_SIZE + (uint32_t)min_size(size, LOOK_AFTER);
    if (worker_has_deferred(worker) && channel->uncredited < LOOK_AFTER)
        return;
    channel->uncredited = 0;
    worker_progress(worker);
}

/* Takes over the buffer, also on failure. */
static ALWAYS_INLINE int post(struct match_context *context, int rank, int64_t tag,
                              struct buffer buffer, struct wu_request **out)
{
    struct proto *proto = context->proto;
    struct match_queues *queues = context_queues(context, rank);
    struct channel *channel = queues ? queues->channel : NULL;
    bool can_start = channel && (proto->requests.free || pool_grow(&proto->requests));

    if (LIKELY(can_start) && channel->path && !queues->has_left && !buffer_is_split(&buffer) &&
        send_inject_request(channel, context->id, tag, buffer_start(&buffer), buffer.length, out)) {
        request_set_context(*out, context);
        free(buffer.parts);
        return 0;
    }
    if (LIKELY(can_start) && channel->path && !channel_can_send_eager(channel, buffer.length))
        look_for_credit(channel, buffer.length);
    struct wu_request *request =
        LIKELY(can_start) ? request_new(channel, REQUEST_SEND, NULL, buffer.length) : NULL;
    if (UNLIKELY(!request)) {
        free(buffer.parts);
        return fail_memory("a request");
    }
    request_take_buffer(request, buffer);
    request_set_context(request, context);
    request->entry.tag = tag;
    *out = request;
    send_start(request);
    return 0;
}

int send_post(struct match_context *context, int rank, int64_t tag, const void *data, size_t size,
              struct wu_request **out)
{
    return post(context, rank, tag, (struct buffer){.address = (uint8_t *)data, .length = size},
                out);
}

int send_post_parts(struct match_context *context, int rank, int64_t tag, const struct iovec *parts,
                    int count, size_t size, struct wu_request **out)
{
    struct buffer buffer;

    if (!buffer_of_parts(&buffer, parts, count, size, true))
        return fail_memory("the parts of a message");
    return post(context, rank, tag, buffer, out);
}
