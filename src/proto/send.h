/* Starts sends. A small message goes eagerly, under credit. For any other only an RTS goes, which
 * needs no credit, so a receive can always match. The payload then follows by rendezvous. */
#ifndef WIREUP_PROTO_SEND_H
#define WIREUP_PROTO_SEND_H

#include "proto/request.h"
#include "transport/shm/tiny.h"

/* It fails only for lack of memory: any other error ends the request. */
int send_post(struct match_context *context, int rank, int64_t tag, const void *data, size_t size,
              struct wu_request **out);

/* The same for parts that hold `size` bytes. */
int send_post_parts(struct match_context *context, int rank, int64_t tag, const struct iovec *parts,
                    int count, size_t size, struct wu_request **out);

/* Starts a send, put or get, or has it wait in its channel, in order, until it can start. */
void send_start(struct wu_request *request);

/* Starts the waiting ones that now can. */
void send_resume(struct channel *channel);

/* Whether nothing need go before an eager message of this cost, and its credit is there. */
static ALWAYS_INLINE bool send_may_go(const struct channel *channel, uint32_t cost)
{
    return LIKELY(list_empty(&channel->waiting) && credit_affords(&channel->credit, cost));
}

/* As send_inject, through any of the transport's calls for that. */
static ALWAYS_INLINE bool send_inject_by(bool (*const *inject)(struct path *, struct envelope,
                                                               const void *),
                                         struct channel *channel, uint16_t context_id, int64_t tag,
                                         const void *data, size_t size)
{
    struct path *path = channel->path;
    uint32_t cost = credit_cost(size);

    if (UNLIKELY(size > channel->inject_max) || !send_may_go(channel, cost))
        return false;
    if (UNLIKELY(!(*inject)(path, envelope_of(context_id, channel->credit.owed, size, tag), data)))
        return false;
    channel->credit.spent += cost;
    credit_repay(&channel->credit);
    channel_expect_answer(channel);
    return true;
}

/* The fast path: sends an eager message at once, with no request, or else does nothing. The path is
 * open. It is inline so that the public calls save no registers in the usual case. */
static ALWAYS_INLINE bool send_inject(struct channel *channel, uint16_t context_id, int64_t tag,
                                      const void *data, size_t size)
{
    return send_inject_by(&channel->path->transport->inject, channel, context_id, tag, data, size);
}

/* As send_inject and then a flush, while nothing else awaits one. */
static ALWAYS_INLINE bool send_inject_now(struct channel *channel, int64_t tag, const void *data,
                                          size_t size)
{
    struct path *path = channel->path;

    if (!shm_ring_takes(path, size))
        return send_inject_by(&path->transport->inject_now, channel, CONTEXT_USER, tag, data, size);
    if (!send_may_go(channel, credit_cost(size)))
        return false;
    struct envelope envelope = envelope_of(CONTEXT_USER, channel->credit.owed, size, tag);
    credit_spend(&channel->credit, size);
    credit_repay(&channel->credit);
    shm_send_tiny(path, envelope, data, size);
    worker_note_traffic(path->worker);
    path_activate(path);
    return true;
}

/* The request of a send that has been injected. The pool must have a free one. Only the fields
 * that collecting or detaching it reads are set. */
static ALWAYS_INLINE struct wu_request *
send_ended_request(struct proto *proto, struct channel *channel, int64_t tag, size_t size)
{
    struct wu_request *request = pool_take(&proto->requests);

    request->proto = proto;
    request->channel = channel;
    request->kind = REQUEST_SEND;
    request->phase = PHASE_ENDED;
    request->is_detached = false;
    request->context_id = CONTEXT_USER;
    request->error = 0;
    request->user_context = NULL;
    request->entry.tag = tag;
    request->size = size;
    request->ended_at = proto->ended_count++;
    channel->uncollected++;
    return request;
}

/* As send_inject, with a request. The pool must have a free one. */
static ALWAYS_INLINE bool send_inject_request(struct channel *channel, uint16_t context_id,
                                              int64_t tag, const void *data, size_t size,
                                              struct wu_request **out)
{
    if (UNLIKELY(!send_inject(channel, context_id, tag, data, size)))
        return false;
    *out = send_ended_request(channel->proto, channel, tag, size);
    return true;
}

/* Whether send_in_batch can take a user's message. */
static ALWAYS_INLINE bool send_fits_batch(const struct proto *proto, const struct channel *channel,
                                          size_t size)
{
    return shm_batch_takes(channel->path, size) && send_may_go(channel, credit_cost(size)) &&
           proto->requests.free;
}

/* As send_inject_request, with no call. The message that opened the batch has made the path active.
 * Check shm_reader_may_sleep afterwards. */
static ALWAYS_INLINE void send_in_batch(struct proto *proto, struct channel *channel, int64_t tag,
                                        const void *data, size_t size, struct wu_request **out)
{
    *out = send_ended_request(proto, channel, tag, size);
    credit_spend(&channel->credit, size);
    batch_add(shm_of(channel->path), envelope_of(CONTEXT_USER, 0, size, tag), data, size);
}

#endif
