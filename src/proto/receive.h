/* Matches messages with receives, whichever comes first. */
#ifndef WIREUP_PROTO_RECEIVE_H
#define WIREUP_PROTO_RECEIVE_H

#include "proto/request.h"

/* ---- Receives ---- */

/* It fails only for lack of memory: any other error ends the request. */
int receive_post(struct match_context *context, int rank, int64_t tag, void *buffer,
                 size_t capacity, struct wu_request **out);

/* The same into parts, and into memory that is allocated once the size is known. */
int receive_post_parts(struct match_context *context, int rank, int64_t tag,
                       const struct iovec *parts, int count, size_t capacity,
                       struct wu_request **out);
int receive_post_allocating(struct match_context *context, int rank, int64_t tag, size_t limit,
                            void **allocation, struct wu_request **out);

/* The fast path: posts a user's receive on an open path, if no unexpected message could match it.
 * Otherwise it does nothing, and returns NULL. */
static ALWAYS_INLINE struct wu_request *receive_post_quickly(struct proto *proto,
                                                             struct channel *channel, int64_t tag,
                                                             void *buffer, size_t capacity)
{
    struct match_queues *queues = &channel->queues[CONTEXT_USER];

    if (UNLIKELY(queues->unexpected.count || queues->posted.indexed || !proto->requests.free ||
                 !source_is_active(&channel->path->source)))
        return NULL;
    struct wu_request *request = pool_take(&proto->requests);
    request_init(request, proto, channel, REQUEST_RECEIVE, buffer, capacity);
    request->entry.tag = tag;
    request->order = proto->receive_order++;
    tag_queue_append(&queues->posted, &request->entry);
    source_note_use(&channel->path->source);
    return request;
}

/* For receive_directly alone. */
void receive_settle_credit(struct channel *channel, uint64_t head);

/* Whether the path's next message is for a user's receive that begins now, if the tags agree; and
 * whether taking it is all that a pass would do. The path is open. */
static ALWAYS_INLINE bool receive_may_be_direct(const struct channel *channel,
                                                const struct worker *worker)
{
    const struct match_queues *queues = &channel->queues[CONTEXT_USER];

    return channel->path->transport->take &&
           !(queues->posted.count | queues->unexpected.count | queues->context->posted_any.count) &&
           worker_has_only(worker, &channel->path->source);
}

/* The fast path of a blocking receive, which needs no request. If it returns false, nothing has
 * been received. */
static ALWAYS_INLINE bool receive_directly(struct channel *channel, int64_t tag, void *buffer,
                                           size_t capacity, size_t *size)
{
    struct credit *credit = &channel->credit;
    uint64_t head = channel->path->transport->take(channel->path, tag, buffer, capacity);

    if (UNLIKELY(!head))
        return false;
    struct frame frame = envelope_frame((struct envelope){.head = head});
    uint32_t cost = credit_cost(*size = frame.length);
    if (UNLIKELY(frame.credit > credit->spent || !credit_is_ample(credit, cost))) {
        receive_settle_credit(channel, head);
        return true;
    }
    credit->spent -= frame.credit;
    credit_charge_and_free(credit, cost);
    return true;
}

/* The queue that holds a posted receive. */
static inline struct tag_queue *receive_queue_of(const struct wu_request *request)
{
    return request->channel ? &channel_queues(request->channel, request->context_id)->posted
                            : &request_context(request)->posted_any;
}

/* Returns 1 and fills in `status` if a receive would match now, 0 if not, or an error. */
int receive_probe(struct match_context *context, int rank, int64_t tag, wu_status *status);

/* Whether a send from this rank to itself would have to wait for a receive that is not posted. */
bool receive_is_missing_for_self(struct match_context *context, int64_t tag, size_t size);

/* For request_end: undoes a match whose sender has aborted, and posts the receive in its old place.
 */
void receive_post_again(struct wu_request *request);

/* Undoes the match of a receive from any rank, because its sender has gone. */
void receive_unmatch(struct wu_request *request);

/* Posts those receives again, each in its old place. Call it once the sender's unfinished messages
 * have been marked as lost, so that none of them can match. */
void receive_repost(struct match_context *context);

/* ---- Frames. A negative errno, with a text, breaks the path. ---- */

int receive_eager_begin(struct match_queues *queues, const struct frame *frame);
int receive_eager_end(struct match_queues *queues);
int receive_on_rts(struct match_queues *queues, const struct frame *frame);
int receive_on_abort(struct match_queues *queues, const struct frame *frame);

/* The `whole` and `packed` of path_events, with fast paths for a user's messages that match the
 * oldest receives. */
int receive_whole(void *owner, const struct frame *frame, const void *payload);
int receive_packed(void *owner, struct reader *packed);

#endif
