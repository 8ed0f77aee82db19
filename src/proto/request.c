/* How a request ends, and what its owner then learns. */
#include "proto/eager.h"
#include "proto/unexpected.h"

#include <inttypes.h>

static void leave_queue(struct wu_request *request)
{
    struct channel *channel = request->channel;

    if (request->phase == PHASE_WAITING) {
        list_remove(&request->node.link);
    } else if (request->kind == REQUEST_RECEIVE) {
        tag_queue_remove(channel ? &channel->posted[request->space] : &request->proto->posted,
                         &request->node);
        request_set_moving(request, 0);
    }
}

static void end_own(struct wu_request *request)
{
    if (request->kind == REQUEST_FETCH)
        arrival_fetched(request);
    else
        region_served(request);
    pool_put(&request->proto->requests, request);
}

void request_end(struct wu_request *request, int error)
{
    if (UNLIKELY(request->phase != PHASE_MOVING))
        leave_queue(request);
    request_unindex_buffer(request);
    if (UNLIKELY(request->id))
        handles_remove(&request->proto->ids, &request->id);
    if (UNLIKELY(request->has_numbered_pull))
        takeover_forget(request);
    if (UNLIKELY(request->pin)) {
        request->pin->release(request->pin);
        request->pin = NULL;
    }
    if (request->from_any) {
        if (UNLIKELY(error) && request->channel && error == request->channel->peer->error) {
            receive_unmatch(request); /* a dead rank ends only what names it */
            return;
        }
        list_remove(&request->in_any_rank);
    }
    request->error = error;
    list_remove(&request->in_channel);
    if (UNLIKELY(request->kind >= REQUEST_FETCH)) {
        end_own(request);
        return;
    }
    request_finish(request);
    if (UNLIKELY(request->remote))
        remote_request_ended(request);
}

/* Indexes the requests that have joined this list since the last time, which are at its end. Their
 * link is `link_offset` bytes into them. The library's own count as empty, which overlaps nothing.
 */
static void index_buffers(const struct list *requests, size_t link_offset)
{
    for (struct list *node = requests->prev; node != requests; node = node->prev) {
        struct wu_request *request = (struct wu_request *)((char *)node - link_offset);
        bool counts = request->kind < REQUEST_FETCH && request->capacity;
        if (request->buffer_is_indexed)
            return;
        request->buffer_is_indexed = true;
        ranges_add(&request->proto->buffers, &request->buffer_range,
                   counts ? request->buffer : NULL, counts ? request->capacity : 0);
    }
}

/* The index is brought up to date only here, so that a job that closes no region pays nothing. */
bool requests_use_memory(struct proto *proto, const void *memory, size_t size)
{
    const size_t in_tag_queue = offsetof(struct wu_request, node.link);

    index_buffers(&proto->posted.entries, in_tag_queue);
    list_each(node, &proto->channels) {
        const struct channel *channel = container_of(node, struct channel, link);
        for (int space = 0; space < SPACES; space++)
            index_buffers(&channel->posted[space].entries, in_tag_queue);
        index_buffers(&channel->requests, offsetof(struct wu_request, in_channel));
    }
    return size && ranges_find_overlapping(&proto->buffers, memory, size);
}

void request_detach(struct wu_request *request, void *context)
{
    request->context = context;
    if (!request->detached && request->phase == PHASE_ENDED)
        list_append(&request->proto->ended, &request->node.link);
    request->detached = true;
}

static int rank_of(const struct wu_request *request)
{
    return request->channel ? request->channel->peer->rank : WU_ANY_RANK;
}

__attribute__((cold, noinline)) static int explain(const struct wu_request *request)
{
    const struct peer *peer = request->channel ? request->channel->peer : NULL;
    int rank = request->proto->peers->rank, other = rank_of(request);

    if (request->kind == REQUEST_CM_CONNECT)
        return fail(-request->error, "%s", (const char *)request->buffer);
    if (request->error == -EMSGSIZE)
        return fail(EMSGSIZE,
                    "rank %d got a message of %zu bytes from rank %d (tag %" PRId64
                    ") but had room for %zu, "
                    "and the rest is lost: pass a larger buffer, or learn the size with wu_probe",
                    rank, request->size, other, request->node.tag, request->capacity);
    if (request->error == -EACCES && request->kind == REQUEST_SEND)
        return fail(EACCES, "rank %d did not notify rank %d, because a put before it failed", rank,
                    other);
    if (request->error == -EACCES)
        return fail(
            EACCES,
            "rank %d refused rank %d access to a region: it has been closed, or its key is wrong",
            other, rank);
    if (request->error != -ECANCELED && peer && peer_is_gone(peer))
        return peer_failure(peer);
    return fail(-request->error, "a request of rank %d ended: %s", rank, strerror(-request->error));
}

int request_collect(struct wu_request *request, wu_status *status)
{
    int error = request->error;

    if (UNLIKELY(error))
        explain(request);
    request_report(request, status);
    return error;
}

bool request_cancel(struct wu_request *request)
{
    if (request->phase == PHASE_ENDED ||
        (request->phase == PHASE_MOVING &&
         (request->kind != REQUEST_SEND || !channel_withdraw(request->channel, &request->out))))
        return false;
    request_end(request, -ECANCELED);
    return true;
}

int request_give_up(struct wu_request *request, wu_status *status)
{
    const struct peers *peers = request->proto->peers;
    const char *verb = request->kind == REQUEST_SEND ? "sending to" : "receiving from";
    char name[PEER_NAME_MAX] = "any rank";

    if (request->phase == PHASE_ENDED)
        return request_collect(request, status);
    if (request->channel)
        peer_name(peers, rank_of(request), name);
    bool is_collective = request->space == CONTEXT_COLLECTIVE;
    bool had_begun = !request_cancel(request);
    if (had_begun && request->channel)
        peer_hang_up(request->channel->peer,
                     "a transfer that had begun ran into the timeout setting");
    request_cancel(request); /* a receive from any rank has been posted again */
    if (request->error == 0 || request->error == -EMSGSIZE) /* it was in the last frames */
        return request_collect(request, status);
    request->error = -ETIMEDOUT;
    request_collect(request, status);
    return fail(ETIMEDOUT, "rank %d timed out %s %s after %g s (the timeout setting); %s",
                peers->rank, verb, name, in_seconds(peers->settings->timeout),
                had_begun       ? "the transfer had begun, so the path is now broken"
                : is_collective ? "every later collective fails too, but messages still work"
                                : "the call had no effect");
}

int proto_watch(struct proto *proto, int rank, struct wu_request **out)
{
    struct channel *channel = channel_get(proto, rank);
    struct wu_request *request =
        channel ? request_new(proto, channel, REQUEST_WATCH, NULL, 0) : NULL;

    if (!request)
        return fail_memory("a request");
    request->phase = PHASE_POSTED;
    if (peer_is_gone(channel->peer))
        request_end(request, channel->peer->state == PEER_LEFT ? 0 : channel->peer->error);
    *out = request;
    return 0;
}

static void end_conn_requests(struct list *waiters, int error, const char *why)
{
    list_each(node, waiters) {
        struct wu_request *request = container_of(node, struct wu_request, in_channel);
        request->buffer = (uint8_t *)why;
        request_end(request, error);
    }
}

int request_await_conn(struct proto *proto, struct cm_conn *conn, struct wu_request **out)
{
    struct channel *channel = channel_get(proto, conn->rank);
    struct wu_request *request =
        channel ? request_new(proto, NULL, REQUEST_CM_CONNECT, NULL, 0) : NULL;

    if (!request)
        return fail_memory("a request");
    request->channel = channel;
    cm_conn_await(conn, &request->in_channel, end_conn_requests);
    *out = request;
    return 0;
}
