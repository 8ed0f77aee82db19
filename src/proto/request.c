/* How a request ends, and what its owner then learns. */
#include "proto/context.h"
#include "proto/receive.h"
#include "proto/rndv.h"

#include <inttypes.h>

static void on_first_frame_sent(struct outgoing *outgoing, int error)
{
    /* After an error the channel is about to end all its requests. */
    if (LIKELY(error == 0))
        request_release(container_of(outgoing, struct wu_request, first_frame));
}

void request_send_first_frame(struct wu_request *request)
{
    struct outgoing *out = &request->first_frame;

    out->payload = buffer_at(&request->buffer, 0);
    out->sent = on_first_frame_sent;
    out->ends_request = out->frame.type == FRAME_EAGER;
    channel_expect_answer(request->channel);
    channel_send(request->channel, out);
}

int request_watch(struct match_context *context, int rank, struct wu_request **out)
{
    struct match_queues *queues = context_queues(context, rank);
    struct wu_request *request =
        queues ? request_new(queues->channel, REQUEST_WATCH, NULL, 0) : NULL;

    if (!request)
        return fail_memory("a request");
    request_set_context(request, context);
    request->phase = PHASE_POSTED;
    if (queues->has_left || queues->channel->peer->state == PEER_LEFT)
        request_end(request, 0);
    else if (queues_error(queues))
        request_end(request, queues_error(queues));
    *out = request;
    return 0;
}

static void leave_queue(struct wu_request *request)
{
    if (request->phase == PHASE_WAITING) {
        list_remove(&request->entry.link);
    } else if (request->kind == REQUEST_RECEIVE) {
        tag_queue_remove(receive_queue_of(request), &request->entry);
        request_set_moving(request, 0);
    }
}

void request_end(struct wu_request *request, int error)
{
    if (UNLIKELY(request->phase != PHASE_MOVING))
        leave_queue(request);
    request_unindex_buffer(request);
    if (UNLIKELY(request->rndv.id))
        rndv_stop_awaiting(request);
    buffer_deregister(&request->buffer);
    list_remove(&request->in_channel);
    if (request->is_from_any) {
        if (UNLIKELY(error) && request->channel && error == request->channel->peer->failure.code) {
            receive_unmatch(request); /* a dead rank ends only the requests that name it */
            return;
        }
        list_remove(&request->any_source.in_context);
    }
    request->error = error;
    bool is_internal = request->kind >= REQUEST_FIRST_INTERNAL;
    if (LIKELY(!is_internal))
        request_mark_ended(request);
    if (UNLIKELY(request->on_end))
        request->on_end(request);
    if (UNLIKELY(is_internal))
        pool_put(&request->proto->requests, request);
}

bool request_cancel(struct wu_request *request)
{
    if (request->phase == PHASE_ENDED ||
        (request->phase == PHASE_MOVING &&
         (request->kind != REQUEST_SEND ||
          !channel_withdraw(request->channel, &request->first_frame))))
        return false;
    request_end(request, -ECANCELED);
    return true;
}

void request_detach(struct wu_request *request, void *user_context)
{
    request->user_context = user_context;
    if (!request->is_detached && request->phase == PHASE_ENDED) {
        list_append(&request_context(request)->ended, &request->entry.link);
        worker_signal(request->proto->worker);
    }
    request->is_detached = true;
}

__attribute__((cold, noinline)) static int explain(const struct wu_request *request)
{
    const struct peer *peer = request->channel ? request->channel->peer : NULL;
    int rank = request->proto->peers->rank, other = peer ? peer->rank : WU_ANY_RANK;

    if (request->kind == REQUEST_GENERALIZED)
        return fail(-request->error, "%s", request->error_text);
    if (request->error == -EMSGSIZE)
        return fail(EMSGSIZE,
                    "rank %d got a message of %zu bytes from rank %d (tag %" PRId64
                    ") but had room for %zu, "
                    "and the rest is lost: pass a larger buffer, or learn the size with wu_probe",
                    rank, request->size, other, request->entry.tag, request->buffer.length);
    if (request->error == -EACCES && request->is_notify)
        return fail(EACCES, "rank %d did not notify rank %d, because a put before it failed", rank,
                    other);
    if (request->error == -EACCES)
        return fail(
            EACCES,
            "rank %d refused rank %d access to a region: it has been closed, or its key is wrong",
            other, rank);
    if (request->error != -ECANCELED && peer && peer_is_gone(peer))
        return peer_failure(peer);
    const struct match_queues *queues =
        peer ? channel_queues(request->channel, request->context_id) : NULL;
    if (request->error == -ECONNRESET && queues && queues->has_left)
        return queues_failure(queues);
    return fail(-request->error, "a request of rank %d ended: %s", rank, strerror(-request->error));
}

void request_leave_context(struct wu_request *request, wu_status *status)
{
    if (status && request->channel)
        status->rank = context_rank_of(request_context(request), status->rank);
    list_remove(&request->in_context);
}

void request_abandon(struct wu_request *request)
{
    if (request->phase != PHASE_ENDED && !request_cancel(request) && request->channel)
        peer_hang_up(request->channel->peer, "it left a sub-job in the middle of a transfer");
    request_cancel(request); /* a receive from any rank has been posted again */
    if (request->is_detached)
        list_remove(&request->entry.link);
    request_report(request, NULL);
}

int request_collect(struct wu_request *request, wu_status *status)
{
    int error = request->error;

    if (UNLIKELY(error))
        explain(request);
    request_report(request, status);
    return error;
}

int request_give_up(struct wu_request *request, wu_status *status, const char *effect)
{
    const struct peers *peers = request->proto->peers;
    const char *verb = request->kind == REQUEST_SEND ? "sending to" : "receiving from";
    char name[PEER_NAME_MAX] = "any rank";

    if (request->phase == PHASE_ENDED)
        return request_collect(request, status);
    if (request->channel)
        peer_name(peers, request->channel->peer->rank, name);
    bool had_begun = !request_cancel(request);
    if (had_begun && request->channel)
        peer_hang_up(request->channel->peer,
                     "a transfer that had begun ran into the timeout setting");
    request_cancel(request); /* a receive from any rank has been posted again */
    if (request->error == 0 || request->error == -EMSGSIZE) /* the peer's last frames ended it */
        return request_collect(request, status);
    request->error = -ETIMEDOUT;
    request_collect(request, status);
    return fail(ETIMEDOUT, "rank %d timed out %s %s after %g s (the timeout setting); %s",
                peers->rank, verb, name, in_seconds(peers->settings->timeout),
                had_begun ? "the transfer had begun, so the path is now broken" : effect);
}

/* Indexes the requests that have joined this list since the last time, which are at its end. Their
 * link is `link_offset` bytes into them. The library's own count as empty, which overlaps nothing.
 */
static void index_buffers(const struct list *requests, size_t link_offset)
{
    for (struct list *node = requests->prev; node != requests; node = node->prev) {
        struct wu_request *request = (struct wu_request *)((char *)node - link_offset);
        size_t length = request->kind < REQUEST_FIRST_INTERNAL ? request->buffer.length : 0;
        if (request->buffer_is_indexed)
            return;
        request->buffer_is_indexed = true;
        ranges_add(&request->proto->buffers, &request->buffer_range,
                   length ? buffer_at(&request->buffer, 0) : NULL, length);
    }
}

/* The index is brought up to date only here, so that a job that closes no region pays nothing. */
bool requests_use_memory(struct proto *proto, const void *memory, size_t size)
{
    const size_t in_tag_queue = offsetof(struct wu_request, entry.link);

    list_each(node, &proto->all_contexts) {
        const struct match_context *context = container_of(node, struct match_context, in_proto);
        index_buffers(&context->posted_any.entries, in_tag_queue);
        list_each(inner, &context->queues)
            index_buffers(&container_of(inner, struct match_queues, in_context)->posted.entries,
                          in_tag_queue);
    }
    list_each(node, &proto->channels)
        index_buffers(&container_of(node, struct channel, in_channels)->requests,
                      offsetof(struct wu_request, in_channel));
    return size && ranges_find_overlapping(&proto->buffers, memory, size);
}
