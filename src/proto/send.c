/* Starts sends, puts and gets in the order of their calls. */
#include "proto/send.h"

#include "proto/context.h"
#include "proto/remote.h"
#include "proto/rndv.h"

static void issue(struct wu_request *request)
{
    struct channel *channel = request->channel;
    struct frame *frame = &request->first_frame.frame;

    if (UNLIKELY(request->kind != REQUEST_SEND)) {
        remote_issue(request);
    } else if (LIKELY(channel_can_send_eager(channel, request->size))) {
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

int send_post(struct match_context *context, int rank, int64_t tag, const void *data, size_t size,
              struct wu_request **out)
{
    struct proto *proto = context->proto;
    struct match_queues *queues = context_queues(context, rank);

    if (UNLIKELY(!queues || (!proto->requests.free && !pool_grow(&proto->requests))))
        return fail_memory("a request");
    struct channel *channel = queues->channel;
    if (channel->path && !queues->has_left &&
        send_inject_request(channel, context->id, tag, data, size, out)) {
        request_set_context(*out, context);
        return 0;
    }
    /* Credit may have come back unseen. And a large send can afford to advance those before it,
     * while their buffers are still in the cache. */
    if (channel->path && !channel_can_send_eager(channel, size))
        worker_progress(proto->worker);
    struct wu_request *request = request_new(channel, REQUEST_SEND, data, size);
    if (UNLIKELY(!request))
        return fail_memory("a request");
    request_set_context(request, context);
    request->entry.tag = tag;
    *out = request;
    send_start(request);
    return 0;
}
