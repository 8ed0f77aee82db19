/* Stores unexpected messages, and hands them to their receives. */
#include "proto/unexpected.h"

#include "proto/rndv.h"
#include "proto/transfer.h"

#include <stdlib.h>

/* ---- Memory ---- */

void unexpected_init(struct proto *proto)
{
    proto->unexpected.size = sizeof(struct unexpected);
    for (int i = 0; i < PAYLOAD_POOLS; i++)
        proto->payloads[i].size = (size_t)UNEXPECTED_POOLED_MIN << i;
}

static struct pool *payload_pool(struct proto *proto, size_t size)
{
    struct pool *pool = proto->payloads;

    while (pool->size < size)
        pool++;
    return pool;
}

static uint8_t *payload_new(struct proto *proto, size_t size)
{
    return size <= BUFFERED_MAX ? pool_get(payload_pool(proto, size)) : malloc(size);
}

static void payload_free(struct proto *proto, uint8_t *payload, size_t size)
{
    if (size <= BUFFERED_MAX)
        pool_put(payload_pool(proto, size), payload);
    else
        free(payload);
}

static bool is_inline(const struct unexpected *message)
{
    return message->kind == UNEXPECTED_EAGER && message->size <= UNEXPECTED_INLINE_MAX;
}

uint8_t *unexpected_payload(struct unexpected *message)
{
    return is_inline(message) ? message->bytes : message->payload;
}

struct unexpected *unexpected_new(struct proto *proto, int64_t tag, enum unexpected_kind kind,
                                  size_t size)
{
    struct unexpected *message = pool_get(&proto->unexpected);

    if (!message)
        return NULL;
    *message = (struct unexpected){.entry.tag = tag, .size = size, .kind = kind};
    if (kind == UNEXPECTED_RTS || is_inline(message) ||
        (message->payload = payload_new(proto, size)))
        return message;
    pool_put(&proto->unexpected, message);
    return NULL;
}

void unexpected_free(struct proto *proto, struct unexpected *message)
{
    if ((message->kind == UNEXPECTED_EAGER || message->kind == UNEXPECTED_PREFETCHED) &&
        !is_inline(message))
        payload_free(proto, message->payload, message->size);
    pool_put(&proto->unexpected, message);
}

/* ---- Prefetching ---- */

static void on_prefetch_end(struct wu_request *request)
{
    struct unexpected *message = request->prefetch.message;
    struct wu_request *receive = request->prefetch.receive;
    uint8_t *payload = buffer_start(&request->buffer);

    if (message && !request->error) {
        message->kind = UNEXPECTED_PREFETCHED;
        message->payload = payload;
        return;
    }
    if (message)
        message->kind = UNEXPECTED_RTS; /* if its sender has gone, it is about to be marked lost */
    if (message && request->error == SENDER_ABORTED) {
        unexpected_dequeue(request->prefetch.queues, message);
        unexpected_free(request->proto, message);
    }
    if (receive && !request->error)
        buffer_fill(&receive->buffer, payload);
    if (receive)
        request_end(receive, request->error ? request->error : receive->error);
    payload_free(request->proto, payload, request->size);
}

static void start_prefetch(struct match_queues *queues, struct unexpected *message)
{
    struct channel *channel = queues->channel;
    uint8_t *payload = payload_new(channel->proto, message->size);
    struct wu_request *request =
        payload ? request_new(channel, REQUEST_PREFETCH, payload, message->size) : NULL;
    uint64_t address = message->sender_address;

    if (!request) {
        channel_out_of_memory(channel);
        return;
    }
    request->on_end = on_prefetch_end;
    request->prefetch.queues = queues;
    request->prefetch.message = message;
    request->prefetch.receive = NULL;
    message->kind = UNEXPECTED_PREFETCHING;
    message->prefetch = request;
    rndv_receive(request, message->sender_id, address);
}

static bool needs_prefetch(const struct unexpected *message)
{
    return message->kind == UNEXPECTED_RTS && message->size <= BUFFERED_MAX;
}

void unexpected_prefetch(struct match_queues *queues)
{
    if (!queues->may_prefetch || queues->unexpected.count > BUFFERED_COUNT ||
        !queues->channel->path)
        return;
    queues->may_prefetch = false;
    list_each(node, &queues->unexpected.entries) {
        struct unexpected *message = container_of(node, struct unexpected, entry.link);
        if (needs_prefetch(message))
            start_prefetch(queues, message);
    }
}

void unexpected_prefetch_after(struct match_queues *queues, struct unexpected *message)
{
    struct list *node = &message->entry.link, *head = &queues->unexpected.entries;

    if (LIKELY(message->kind == UNEXPECTED_EAGER) || node != head->next ||
        message->size > BUFFERED_MAX || !queues->channel->path)
        return;
    if (!needs_prefetch(message) && ++queues->taken_since_prefetch < PREFETCH_AHEAD / 2)
        return;
    queues->taken_since_prefetch = 0;
    for (int i = 0; i < PREFETCH_AHEAD && (node = node->next) != head; i++)
        if (needs_prefetch(container_of(node, struct unexpected, entry.link)))
            start_prefetch(queues, container_of(node, struct unexpected, entry.link));
}

/* ---- Queues ---- */

void unexpected_enqueue(struct match_queues *queues, struct unexpected *message)
{
    struct match_context *context = queues->context;

    message->order = context->proto->unexpected_order++ % (1U << ORDER_BITS);
    tag_queue_push(&queues->unexpected, &message->entry);
    if (!list_linked(&queues->in_with_unexpected))
        list_append(&context->with_unexpected, &queues->in_with_unexpected);
    if (context->probes)
        worker_signal(context->proto->worker);
    context->has_new_unexpected = true;
    queues->may_prefetch |= needs_prefetch(message);
    unexpected_prefetch(queues);
}

void unexpected_dequeue(struct match_queues *queues, struct unexpected *message)
{
    tag_queue_remove(message->kind == UNEXPECTED_LOST ? &queues->lost : &queues->unexpected,
                     &message->entry);
    list_remove(&queues->in_with_unexpected);
    if (queues->unexpected.count) /* at the end, so that every sender has its turn */
        list_append(&queues->context->with_unexpected, &queues->in_with_unexpected);
}

/* The older of `oldest`, which may be NULL, and the oldest with this tag in the queue. */
static struct unexpected *find_older(struct unexpected *oldest, struct tag_queue *queue,
                                     int64_t tag)
{
    struct tag_entry *entry = tag_queue_find(queue, tag);

    if (!entry)
        return oldest;
    struct unexpected *found = container_of(entry, struct unexpected, entry);
    if (!oldest)
        return found;
    bool came_first = ((uint32_t)found->order - (uint32_t)oldest->order) >> (ORDER_BITS - 1) & 1;
    return came_first ? found : oldest;
}

struct unexpected *unexpected_find(struct match_context *context, struct match_queues **queues,
                                   int64_t tag)
{
    struct unexpected *oldest = NULL;
    int senders = 0;

    if (*queues)
        return find_older(find_older(NULL, &(*queues)->unexpected, tag), &(*queues)->lost, tag);
    list_each(node, &context->with_unexpected) {
        struct match_queues *other = container_of(node, struct match_queues, in_with_unexpected);
        struct unexpected *found = find_older(oldest, &other->unexpected, tag);
        if (found != oldest)
            *queues = other;
        oldest = found;
        if (oldest && ++senders == SENDERS_COMPARED)
            break;
    }
    return oldest;
}

void unexpected_deliver(struct channel *channel, struct unexpected *message,
                        struct wu_request *request)
{
    if (message->kind == UNEXPECTED_LOST) {
        if (request)
            request_end(request, channel->peer->failure.code);
    } else if (message->kind == UNEXPECTED_PREFETCHING) {
        message->prefetch->prefetch.message = NULL;
        message->prefetch->prefetch.receive = request;
    } else if (message->kind == UNEXPECTED_RTS && request) {
        rndv_receive(request, message->sender_id, message->sender_address);
    } else if (message->kind == UNEXPECTED_RTS) {
        rndv_send_fin(channel, message->sender_id, 0, NULL);
    } else {
        if (message->kind == UNEXPECTED_EAGER)
            transfer_free_credit(channel, message->size);
        if (request) {
            buffer_fill(&request->buffer, unexpected_payload(message));
            request_release(request);
        }
    }
    unexpected_free(channel->proto, message);
}

static bool is_rts_of(const struct list *node, const void *sender_id)
{
    const struct unexpected *message = container_of(node, struct unexpected, entry.link);

    return message->kind == UNEXPECTED_RTS && message->sender_id == *(const uint32_t *)sender_id;
}

bool unexpected_withdraw(struct match_queues *queues, int64_t tag, uint32_t sender_id)
{
    struct tag_entry *oldest = tag_queue_find(&queues->unexpected, tag);
    struct list *node = oldest ? &oldest->link : NULL;

    if (node && !is_rts_of(node, &sender_id))
        node = list_find(&queues->unexpected.entries, is_rts_of, &sender_id);
    if (!node)
        return false;
    if (node != &oldest->link) /* the index is slow to remove any other */
        tag_queue_drop_index(&queues->unexpected);
    struct unexpected *message = container_of(node, struct unexpected, entry.link);
    unexpected_dequeue(queues, message);
    unexpected_deliver(queues->channel, message, NULL);
    return true;
}

void unexpected_discard(struct match_queues *queues, int64_t first)
{
    list_each(node, &queues->unexpected.entries) {
        struct unexpected *message = container_of(node, struct unexpected, entry.link);
        if (message->entry.tag >= first) {
            unexpected_dequeue(queues, message);
            unexpected_deliver(queues->channel, message, NULL);
        }
    }
}

void unexpected_discard_lost(struct match_queues *queues)
{
    for (struct tag_entry *entry; (entry = tag_queue_head(&queues->lost));) {
        tag_queue_remove(&queues->lost, entry);
        pool_put(&queues->context->proto->unexpected,
                 container_of(entry, struct unexpected, entry)); /* it has no payload */
    }
}

void unexpected_mark_lost(struct match_queues *queues)
{
    /* The index is slow to remove entries that are not the oldest with their tags. */
    tag_queue_drop_index(&queues->unexpected);
    list_each(node, &queues->unexpected.entries) {
        struct unexpected *message = container_of(node, struct unexpected, entry.link);
        if (message->kind != UNEXPECTED_RTS)
            continue;
        unexpected_dequeue(queues, message);
        message->kind = UNEXPECTED_LOST;
        tag_queue_push(&queues->lost, &message->entry);
    }
}
