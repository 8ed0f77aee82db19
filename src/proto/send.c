/* Starts sends, puts and gets. A small message goes whole, under credit; otherwise only its
 * envelope goes, so a receive can always match, and the payload follows when it has (transfer.c).
 */
#include "proto/eager.h"

static void on_sent(struct outgoing *outgoing, int error)
{
    /* After an error the channel is about to end all its requests. */
    if (LIKELY(error == 0))
        request_release(container_of(outgoing, struct wu_request, out));
}

/* The frame of a put or get already names the region. */
static bool describe_transfer(struct wu_request *request)
{
    struct channel *channel = request->channel;
    struct frame *frame = &request->out.frame;
    size_t size = request->size;

    if (!(request->id = handles_add(&request->proto->ids, request)))
        return false;
    if (request->kind == REQUEST_SEND)
        *frame = (struct frame){
            .type = FRAME_RTS, .space = request->space, .tag = (uint64_t)request->node.tag};
    else if (request->kind == REQUEST_PUT)
        frame->type = size <= channel->eager_max ? FRAME_PUT : FRAME_PUT_RTS;
    if (request->remote)
        remote_ask_for_memory(request->remote, channel);
    request->parcel = NULL;
    frame->id = request->id;
    frame->size = request->left = size;
    /* A small message without credit brings its payload on the chance that a receive is posted. */
    bool hopeful = frame->type == FRAME_RTS && size <= min_size(BUFFERED_MAX, channel->eager_max);
    frame->length = frame->type == FRAME_PUT || hopeful ? (uint32_t)size : 0;
    frame->address = frame->type != FRAME_GET ||
                             (channel->path->is_written && is_worth_direct(channel->path, size))
                         ? (uintptr_t)request->buffer
                         : 0;
    request->holds++; /* until the other rank has said its part */
    return true;
}

static inline void launch(struct wu_request *request)
{
    struct channel *channel = request->channel;
    struct outgoing *out = &request->out;

    out->payload = request->buffer;
    out->sent = on_sent;
    out->ends_one = request->kind == REQUEST_SEND && channel_sends_whole(channel, request->size);
    if (LIKELY(out->ends_one)) {
        credit_spend(&channel->credit, request->size);
        out->frame.type = FRAME_EAGER;
        out->frame.space = request->space;
        out->frame.length = (uint32_t)request->size;
        out->frame.tag = (uint64_t)request->node.tag;
    } else if (request->kind != REQUEST_SEND && direct_access(request)) {
        return;
    } else if (!describe_transfer(request)) {
        request_end(request, -ENOMEM);
        return;
    }
    expect_answer(channel->path);
    channel_send(channel, out);
}

/* As remote_clears, for any request. */
static int clears(const struct wu_request *request)
{
    return request->remote && request->kind == REQUEST_SEND ? remote_clears(request) : 1;
}

/* A put that ends in here calls it again. The outer loop does that work, so the stack stays flat.
 */
void send_resume(struct channel *channel)
{
    if (channel->is_resuming)
        return;
    channel->is_resuming = true;
    while (channel->path && !list_empty(&channel->waiting)) {
        struct wu_request *request =
            container_of(channel->waiting.next, struct wu_request, node.link);
        int verdict = clears(request);
        if (verdict == 0)
            break;
        list_remove(&request->node.link);
        request->phase = PHASE_MOVING;
        if (verdict < 0)
            request_end(request, verdict);
        else
            launch(request);
    }
    channel->is_resuming = false;
}

void send_start(struct wu_request *request)
{
    struct channel *channel = request->channel;

    if (LIKELY(channel->path && list_empty(&channel->waiting) && clears(request) == 1)) {
        launch(request);
    } else if (peer_is_gone(channel->peer)) {
        request_end(request, channel->peer->error);
    } else {
        request->phase = PHASE_WAITING;
        list_append(&channel->waiting, &request->node.link);
        send_resume(channel);
    }
}

int proto_send(struct proto *proto, int rank, enum space space, int64_t tag, const void *data,
               size_t size, struct wu_request **out)
{
    struct channel *channel = channel_get(proto, rank);
    struct wu_request *request =
        channel ? request_new(proto, NULL, REQUEST_SEND, data, size) : NULL;

    if (UNLIKELY(!request))
        return fail_memory("a request");
    request->channel = channel;
    request->space = (uint8_t)space;
    request->node.tag = tag;
    *out = request;
    if (channel->path && channel_inject(channel, space, tag, data, size)) {
        request_sent(request, channel, tag, size);
        return 0;
    }
    /* Credit may have come back unseen. And a large send can afford to advance those before it,
     * while their buffers are still in the cache. */
    if (channel->path && !channel_sends_whole(channel, size))
        worker_progress(proto->worker);
    list_append(&channel->requests, &request->in_channel);
    send_start(request);
    return 0;
}
