/* Finds the receive for each message that comes, and the message for each receive that is posted.
 */
#include "proto/receive.h"

#include "proto/context.h"
#include "proto/rndv.h"
#include "proto/transfer.h"
#include "proto/unexpected.h"

#include <stdlib.h>

/* ---- Finding a receive for a message ---- */

static struct wu_request *older(struct wu_request *a, struct wu_request *b)
{
    return !a || (b && b->order < a->order) ? b : a;
}

static inline struct wu_request *oldest_for(struct tag_queue *queue, int64_t tag)
{
    struct tag_entry *head = tag_queue_head(queue);

    if (LIKELY(!head || head->tag == tag || head->tag == ANY_TAG))
        return request_of(head);
    return older(request_of(tag_queue_search(queue, tag)),
                 queue->wildcards ? request_of(tag_queue_search(queue, ANY_TAG)) : NULL);
}

/* For a receive that has matched. After an error it takes none of the message. */
static void allocate_buffer(struct wu_request *request)
{
    struct buffer *buffer = &request->buffer;

    if (!request->error && !(buffer->address = malloc(buffer->length ? buffer->length : 1)))
        request->error = -ENOMEM;
    if (request->error)
        buffer->length = 0;
}

static inline void set_matched(struct wu_request *request, struct channel *channel, int64_t tag,
                               size_t size)
{
    request_unindex_buffer(request);
    request->receive.tag = request->entry.tag;
    request->receive.capacity = request->buffer.length;
    request->channel = channel;
    request->entry.tag = tag;
    request_set_moving(request, size);
    if (UNLIKELY(size > request->buffer.length))
        request->error = -EMSGSIZE;
    else
        request->buffer.length = size;
    if (UNLIKELY(request->allocates))
        allocate_buffer(request);
}

/* A message whose payload is lost with its sender must not fail a receive from any rank. */
static inline struct wu_request *match(struct match_queues *queues, int64_t tag, size_t size,
                                       bool is_lost)
{
    struct tag_queue *any = &queues->context->posted_any;
    struct wu_request *request = oldest_for(&queues->posted, tag);

    if (any->count && !is_lost && !queues->channel->is_forgotten)
        request = older(request, oldest_for(any, tag));
    if (!request)
        return NULL;
    tag_queue_remove(request->channel ? &queues->posted : any, &request->entry);
    set_matched(request, queues->channel, tag, size);
    return request;
}

static void match_or_queue(struct match_queues *queues, struct unexpected *message)
{
    struct match_context *context = queues->context;
    int64_t tag = message->entry.tag;
    bool is_lost = message->kind == UNEXPECTED_RTS && !queues->channel->path;
    struct wu_request *request = match(queues, tag, message->size, is_lost);

    if (request || queues->channel->is_forgotten ||
        (context->events && context->events->is_revoked(context, tag)))
        unexpected_deliver(queues->channel, message, request);
    else
        unexpected_enqueue(queues, message);
}

/* ---- Frames ---- */

/* Returns the posted receive that takes the frame's payload, if there is one. */
static struct wu_request *match_payload(struct match_queues *queues, const struct frame *frame)
{
    struct wu_request *request = match(queues, (int64_t)frame->tag, frame->length, false);

    queues->channel->incoming.request = request;
    if (request)
        buffer_aim(&request->buffer, 0, request->buffer.length,
                   &channel_input(queues->channel)->sink);
    return request;
}

int receive_eager_begin(struct match_queues *queues, const struct frame *frame)
{
    struct channel *channel = queues->channel;

    if (UNLIKELY(frame->tag > INT64_MAX || !credit_charge(&channel->credit, frame->length)))
        return junk("a message without credit, or with a bad tag");
    if (match_payload(queues, frame))
        return 0;
    struct sink *sink = &channel_input(channel)->sink;
    struct unexpected *message =
        unexpected_new(channel->proto, (int64_t)frame->tag, UNEXPECTED_EAGER, frame->length);
    if (!message)
        return channel_out_of_memory(channel);
    channel->incoming.unexpected = message;
    sink->at = unexpected_payload(message);
    sink->room = message->size;
    return 0;
}

int receive_eager_end(struct match_queues *queues)
{
    struct channel *channel = queues->channel;
    struct incoming_frame incoming = channel->incoming;

    channel->incoming.request = NULL;
    channel->incoming.unexpected = NULL;
    if (!incoming.request) {
        /* A receive may have been posted while the message was coming in. */
        match_or_queue(queues, incoming.unexpected);
        /* Polling must not stop early for a rank that is gone: its last frames get few passes. */
        return queues->context->probes && !peer_is_gone(channel->peer) ? PATH_ENOUGH : 0;
    }
    transfer_free_credit(channel, incoming.length);
    request_release(incoming.request);
    /* With no receive posted, later messages are better left in the path than copied. */
    return queues->posted.count || queues->context->posted_any.count ? 0 : PATH_ENOUGH;
}

int receive_on_rts(struct match_queues *queues, const struct frame *frame)
{
    struct channel *channel = queues->channel;

    if (frame->tag > INT64_MAX || (frame->length && frame->length != frame->size))
        return junk("a malformed RTS");
    rndv_pair_on_rts(&channel->rndv);
    /* A payload that comes with it has no credit, so it is dropped unless a receive is posted. */
    if (frame->length && channel->path && match_payload(queues, frame)) {
        rndv_receive_attached(channel->incoming.request, frame);
        return 0;
    }
    struct unexpected *message =
        unexpected_new(channel->proto, (int64_t)frame->tag, UNEXPECTED_RTS, frame->size);
    if (!message)
        return channel_out_of_memory(channel);
    message->sender_address = frame->address;
    message->sender_id = frame->id;
    match_or_queue(queues, message);
    return 0;
}

int receive_on_abort(struct match_queues *queues, const struct frame *frame)
{
    if (!frame->id || frame->tag > INT64_MAX || frame->aborts > UINT32_MAX)
        return junk("a malformed abort");
    rndv_hear_aborts(queues->channel, frame);
    if (frame->their_id || !unexpected_withdraw(queues, (int64_t)frame->tag, frame->id))
        rndv_on_abort(queues->channel, frame);
    return 0;
}

/* ---- Fast paths ---- */

/* Completes the oldest posted receive with a message that took `cost` in credit. */
static ALWAYS_INLINE int fill_oldest(struct channel *channel, struct wu_request *request,
                                     const void *payload, size_t size, uint32_t cost)
{
    struct tag_queue *posted = &channel->queues[CONTEXT_USER].posted;

    credit_charge_and_free(&channel->credit, cost);
    list_remove(&request->entry.link);
    posted->count--;
    request->size = size;
    request_mark_ended(request);
    copy_bytes(buffer_start(&request->buffer), payload, size);
    return posted->count ? 0 : PATH_ENOUGH;
}

static NEVER_INLINE int fill_oldest_larger(struct channel *channel, struct wu_request *request,
                                           const void *payload, size_t size, uint32_t cost)
{
    return fill_oldest(channel, request, payload, size, cost);
}

/* Whether a message with the oldest receive's tag can go to that receive with no search. */
static inline bool matches_in_order(const struct match_queues *queues)
{
    return queues->posted.count && !queues->posted.indexed && !queues->context->posted_any.count;
}

/* The two flags are neighbours, so that this takes one comparison. */
static ALWAYS_INLINE bool has_plain_buffer(const struct wu_request *request)
{
    return !request->buffer_is_indexed && !request->buffer_is_special;
}

int receive_whole(void *owner, const struct frame *frame, const void *payload)
{
    struct channel *channel = owner;
    struct match_queues *queues = &channel->queues[CONTEXT_USER];
    struct credit *credit = &channel->credit;
    struct wu_request *request =
        container_of(queues->posted.entries.next, struct wu_request, entry.link);
    size_t size = frame->length;
    uint32_t cost = credit_cost(size);

    if (UNLIKELY(frame->type != FRAME_EAGER || frame->context != CONTEXT_USER ||
                 !matches_in_order(queues) || request->entry.tag != (int64_t)frame->tag ||
                 request->entry.tag < 0 || size > request->buffer.length ||
                 !has_plain_buffer(request) || frame->credit > credit->spent ||
                 !credit_is_ample(credit, cost)))
        return proto_take_whole(channel, frame, payload);
    credit->spent -= frame->credit;
    /* Up to 16 bytes are copied without a call, so this function need save no registers. */
    return LIKELY(size <= 16) ? fill_oldest(channel, request, payload, size, cost)
                              : fill_oldest_larger(channel, request, payload, size, cost);
}

/* Fills the oldest receives from `packed`, for as long as the messages have the size of the first,
 * which is tiny. Returns how many. */
static ALWAYS_INLINE uint32_t fill_run(struct tag_queue *posted, struct reader *packed,
                                       uint64_t ended, size_t size)
{
    uint64_t head = envelope_of(CONTEXT_USER, 0, size, 0).head, first = ended;
    const uint8_t *at = packed->at, *end = at + packed->left - packed->left % packed_size(size);
    struct list *node = posted->entries.next;

    for (; at != end && node != &posted->entries; at += packed_size(size)) {
        struct wu_request *request = container_of(node, struct wu_request, entry.link);
        struct envelope envelope = envelope_load(at);
        if (UNLIKELY(envelope.head != head || size > request->buffer.length ||
                     request->is_detached || !has_plain_buffer(request) ||
                     request->entry.tag != (int64_t)envelope.tag || request->entry.tag < 0))
            break;
        node = node->next;
        request->size = size;
        request->phase = PHASE_ENDED;
        request->ended_at = ended++;
        copy_bytes(buffer_start(&request->buffer), at + FRAME_SHORT_SIZE, size);
    }
    get_part(packed, (size_t)(at - packed->at));
    list_drop_before(&posted->entries, node);
    return (uint32_t)(ended - first);
}

int receive_packed(void *owner, struct reader *packed)
{
    struct channel *channel = owner;
    struct proto *proto = channel->proto;
    struct tag_queue *posted = &channel->queues[CONTEXT_USER].posted;
    uint32_t most = (uint32_t)(packed->left / FRAME_SHORT_SIZE) * credit_cost(TINY_MAX);

    if (packed->left < FRAME_SHORT_SIZE)
        return 0;
    size_t size = envelope_length(envelope_load(packed->at));
    if (size > TINY_MAX || !matches_in_order(&channel->queues[CONTEXT_USER]) ||
        !credit_is_ample(&channel->credit, most))
        return 0;
    uint32_t count = fill_run(posted, packed, proto->ended_count, size);
    posted->count -= count;
    channel->uncollected += count;
    credit_charge_and_free(&channel->credit, count * credit_cost(size));
    if (count)
        worker_signal(proto->worker);
    proto->ended_count += count;
    return posted->count ? 0 : PATH_ENOUGH;
}

NEVER_INLINE void receive_settle_credit(struct channel *channel, uint64_t head)
{
    struct frame frame = envelope_frame((struct envelope){.head = head});
    int rc = proto_settle_credit(channel, &frame);

    if (rc < 0)
        path_break(channel->path, rc);
    worker_flush(channel->proto->worker);
}

/* ---- Finding a message for a receive ---- */

/* Returns whether an unexpected message has matched. */
static inline bool take_unexpected(struct match_context *context, struct wu_request *request)
{
    struct match_queues *queues =
        request->channel ? channel_queues(request->channel, context->id) : NULL;
    struct unexpected *message = unexpected_find(context, &queues, request->entry.tag);

    if (!message)
        return false;
    unexpected_prefetch_after(queues, message);
    unexpected_dequeue(queues, message);
    set_matched(request, queues->channel, message->entry.tag, message->size);
    unexpected_deliver(queues->channel, message, request);
    unexpected_prefetch(queues);
    return true;
}

/* Takes over the buffer, also on failure. `allocation` may be NULL. */
static ALWAYS_INLINE int post(struct match_context *context, int rank, int64_t tag,
                              struct buffer buffer, void **allocation, struct wu_request **out)
{
    struct proto *proto = context->proto;
    struct match_queues *queues = rank == WU_ANY_RANK ? NULL : context_queues(context, rank);
    struct channel *channel = queues ? queues->channel : NULL;
    struct wu_request *request = channel || rank == WU_ANY_RANK ? pool_get(&proto->requests) : NULL;

    if (UNLIKELY(!request)) {
        free(buffer.parts);
        return fail_memory("a request");
    }
    request_init(request, proto, channel, REQUEST_RECEIVE, NULL, 0);
    request_take_buffer(request, buffer);
    if (allocation) {
        request->allocates = request->buffer_is_special = true;
        request->receive.allocation = allocation;
    }
    request_set_context(request, context);
    request->entry.tag = tag;
    request->order = proto->receive_order++;
    if (!channel) {
        request->is_from_any = true;
        list_append(&context->any_source, &request->receive.in_context);
    }
    *out = request;
    if (take_unexpected(context, request))
        return 0;
    tag_queue_push(receive_queue_of(request), &request->entry);
    if (channel && UNLIKELY(queues_error(queues)))
        request_end(request, queues_error(queues));
    else if (channel && channel->path)
        path_activate(channel->path);
    return 0;
}

int receive_post(struct match_context *context, int rank, int64_t tag, void *buffer,
                 size_t capacity, struct wu_request **out)
{
    return post(context, rank, tag, (struct buffer){.address = buffer, .length = capacity}, NULL,
                out);
}

int receive_post_parts(struct match_context *context, int rank, int64_t tag,
                       const struct iovec *parts, int count, size_t capacity,
                       struct wu_request **out)
{
    struct buffer buffer;

    if (!buffer_of_parts(&buffer, parts, count, capacity, false))
        return fail_memory("the parts of a message");
    return post(context, rank, tag, buffer, NULL, out);
}

int receive_post_allocating(struct match_context *context, int rank, int64_t tag, size_t limit,
                            void **allocation, struct wu_request **out)
{
    return post(context, rank, tag, (struct buffer){.length = limit}, allocation, out);
}

/* ---- Posting a receive again ---- */

static void undo_match(struct wu_request *request)
{
    if (request->is_from_any)
        request->channel = NULL;
    if (request->allocates) {
        free(request->buffer.address);
        request->buffer.address = NULL;
    }
    request->entry.tag = request->receive.tag;
    request->buffer.length = request->receive.capacity;
    request->error = 0;
}

static uint64_t order_at(const struct list *node)
{
    return container_of(node, struct wu_request, entry.link)->order;
}

/* The first of these posted receives that is younger than `order`, or else the list itself. It
 * looks from both ends. */
static struct list *first_younger(struct list *posted, uint64_t order)
{
    for (struct list *up = posted->next, *down = posted->prev;; up = up->next, down = down->prev) {
        if (up == posted || order_at(up) > order)
            return up;
        if (order_at(down) < order)
            return down->next;
    }
}

void receive_post_again(struct wu_request *request)
{
    struct match_context *context = request_context(request);

    undo_match(request);
    worker_signal(request->proto->worker);
    if (take_unexpected(context, request))
        return;
    struct tag_queue *queue = receive_queue_of(request);
    struct list *younger = first_younger(&queue->entries, request->order);
    request->phase = PHASE_POSTED;
    tag_queue_insert(queue, &request->entry, younger);
    /* The index of buffers looks for new requests only at the end of a queue. */
    if (younger != &queue->entries &&
        container_of(younger, struct wu_request, entry.link)->buffer_is_indexed)
        request_index_buffer(request);
    const struct match_queues *queues =
        request->channel ? channel_queues(request->channel, request->context_id) : NULL;
    if (queues && queues->has_left)
        request_end(request, queues_error(queues));
}

void receive_unmatch(struct wu_request *request)
{
    undo_match(request);
    request_context(request)->must_repost = true;
}

/* Builds the queue again from the list of all receives from any rank, which has their order. */
void receive_repost(struct match_context *context)
{
    struct list rest; /* a match may end any receive, which then takes itself off this list */

    if (!context->must_repost)
        return;
    context->must_repost = false;
    list_init(&rest);
    list_move_all(&rest, &context->any_source);
    for (struct list *node; (node = list_pop(&rest));) {
        struct wu_request *request = container_of(node, struct wu_request, receive.in_context);
        list_append(&context->any_source, node);
        if (request->phase == PHASE_POSTED)
            tag_queue_remove(&context->posted_any, &request->entry);
        else if (request->channel || take_unexpected(context, request))
            continue;
        request_unindex_buffer(request);
        request->phase = PHASE_POSTED;
        tag_queue_push(&context->posted_any, &request->entry);
    }
}

int receive_probe(struct match_context *context, int rank, int64_t tag, wu_status *status)
{
    struct match_queues *queues = rank == WU_ANY_RANK ? NULL : context_queues(context, rank);

    if (!queues && rank != WU_ANY_RANK)
        return fail_memory("a peer");
    struct unexpected *message = unexpected_find(context, &queues, tag);
    if (!queues)
        return proto_report_death(context, status);
    int error = !message || message->kind == UNEXPECTED_LOST ? queues_error(queues) : 0;
    if (status && (message || error))
        *status = (wu_status){.rank = context_rank_of(context, queues->channel->peer->rank),
                              .error = error,
                              .tag = message ? message->entry.tag : tag,
                              .size = message ? message->size : 0};
    return error ? queues_failure(queues) : message != NULL;
}

bool receive_is_missing_for_self(struct match_context *context, int64_t tag, size_t size)
{
    struct match_queues *queues = context_queues(context, context->proto->peers->rank);

    if (!queues || !queues->channel->path || channel_can_send_eager(queues->channel, size))
        return false;
    return (size > BUFFERED_MAX || queues->unexpected.count >= BUFFERED_COUNT) &&
           !oldest_for(&queues->posted, tag) && !oldest_for(&context->posted_any, tag);
}
