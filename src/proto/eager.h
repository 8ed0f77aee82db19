/* Short cuts for a user's small messages on an open path. Each does all the work of the general
 * call, or nothing. They are inline and leave the rest to a tail call, so that the usual case saves
 * no registers. */
#ifndef WIREUP_PROTO_EAGER_H
#define WIREUP_PROTO_EAGER_H

#include "proto/channel.h"

/* NULL unless the path is open. `rank` exists. */
static inline struct channel *channel_if_open(const struct peers *peers, int rank)
{
    struct peer *peer = peers->all[rank];
    struct channel *channel = LIKELY(peer) ? peer->channel : NULL;

    return LIKELY(channel && channel->path) ? channel : NULL;
}

/* An answer is likely, and worth spinning for. */
static inline void expect_answer(struct path *path)
{
    worker_note_traffic(path->worker);
    path_activate(path);
}

/* Sends a whole message with no request. The path is open. */
static ALWAYS_INLINE bool channel_inject(struct channel *channel, enum space space, int64_t tag,
                                         const void *data, size_t size)
{
    struct path *path = channel->path;
    uint32_t cost = credit_cost(size);

    if (UNLIKELY(size > channel->inject_max || !list_empty(&channel->waiting) ||
                 !credit_affords(&channel->credit, cost) || !path->transport->inject))
        return false;
    if (UNLIKELY(!path->transport->inject(path, envelope_of(space, channel->credit.owed, size, tag),
                                          data)))
        return false;
    channel->credit.spent += cost;
    credit_repay(&channel->credit);
    expect_answer(path);
    return true;
}

/* The request of a send that has been injected: only what collecting or detaching it reads. */
static inline void request_sent(struct wu_request *request, struct channel *channel, int64_t tag,
                                size_t size)
{
    struct proto *proto = channel->proto;

    request->node.tag = tag;
    request->proto = proto;
    request->channel = channel;
    request->kind = REQUEST_SEND;
    request->phase = PHASE_ENDED;
    request->space = CONTEXT_USER;
    request->detached = false;
    request->error = 0;
    request->size = size;
    request->ended_at = proto->ended_count++;
    request->context = NULL;
}

/* Posts a receive that nothing queued can match. */
static ALWAYS_INLINE struct wu_request *channel_expect(struct channel *channel, int64_t tag,
                                                       void *buffer, size_t capacity)
{
    struct proto *proto = channel->proto;
    struct tag_queue *posted = &channel->posted[CONTEXT_USER];

    if (UNLIKELY(channel->queued[CONTEXT_USER].count || posted->indexed || !proto->requests.free ||
                 !source_is_active(&channel->path->source)))
        return NULL;
    struct wu_request *request = pool_take(&proto->requests);
    request_init(request, proto, channel, REQUEST_RECEIVE, buffer, capacity);
    request->node.tag = tag;
    request->order = proto->order++;
    tag_queue_append(posted, &request->node);
    source_note_use(&channel->path->source);
    return request;
}

/* As request_collect, without the error's text. */
static inline void request_report(struct wu_request *request, wu_status *status)
{
    if (status)
        *status = (wu_status){.rank = request->channel ? request->channel->peer->rank : WU_ANY_RANK,
                              .error = request->error,
                              .tag = request->node.tag,
                              .size = request->size,
                              .context = request->context};
    request->proto->collected_count++;
    pool_put(&request->proto->requests, request);
}

#endif
