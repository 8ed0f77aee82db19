/* Messages that wait for their receive. */
#include "proto/unexpected.h"

#include <stdlib.h>

void arrivals_init(struct proto *proto)
{
    proto->arrivals.size = sizeof(struct arrival);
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

static bool is_inline(const struct arrival *arrival)
{
    return arrival->kind == ARRIVAL_STORED && arrival->size <= UNEXPECTED_INLINE_MAX;
}

uint8_t *arrival_payload(struct arrival *arrival)
{
    return is_inline(arrival) ? arrival->bytes : arrival->payload;
}

void arrival_free(struct proto *proto, struct arrival *arrival)
{
    if ((arrival->kind == ARRIVAL_STORED || arrival->kind == ARRIVAL_FETCHED) &&
        !is_inline(arrival))
        payload_free(proto, arrival->payload, arrival->size);
    pool_put(&proto->arrivals, arrival);
}

struct arrival *arrival_new(struct proto *proto, int64_t tag, enum arrival_kind kind, size_t size)
{
    struct arrival *arrival = pool_get(&proto->arrivals);

    if (!arrival)
        return NULL;
    *arrival = (struct arrival){.node.tag = tag, .size = size, .kind = kind};
    if (kind == ARRIVAL_OFFERED || is_inline(arrival) ||
        (arrival->payload = payload_new(proto, size)))
        return arrival;
    pool_put(&proto->arrivals, arrival);
    return NULL;
}

void arrival_fetched(struct wu_request *fetch)
{
    struct arrival *arrival = fetch->arrival;
    struct wu_request *heir = fetch->heir;

    if (arrival && !fetch->error) {
        arrival->kind = ARRIVAL_FETCHED;
        arrival->payload = fetch->buffer;
        return;
    }
    if (arrival)
        arrival->kind = ARRIVAL_OFFERED; /* by a rank that has gone */
    if (heir && !fetch->error)
        copy_bytes(heir->buffer, fetch->buffer, heir->capacity);
    if (heir)
        request_end(heir, fetch->error ? fetch->error : heir->error);
    payload_free(fetch->proto, fetch->buffer, fetch->size);
}

static void fetch_payload(struct channel *channel, struct arrival *arrival)
{
    uint8_t *payload = payload_new(channel->proto, arrival->size);
    struct wu_request *fetch =
        payload ? request_new(channel->proto, channel, REQUEST_FETCH, payload, arrival->size)
                : NULL;
    uint64_t address = arrival->address;

    if (!fetch) {
        channel_out_of_memory(channel);
        return;
    }
    fetch->arrival = arrival;
    fetch->heir = NULL;
    arrival->kind = ARRIVAL_FETCHING;
    arrival->fetch = fetch;
    transfer_take(fetch, arrival->their_id, address);
}

void arrivals_keep_promise(struct channel *channel)
{
    struct tag_queue *queue = &channel->queued[CONTEXT_USER];

    if (!channel->offered || queue->count > BUFFERED_COUNT || !channel->path)
        return;
    channel->offered = false;
    list_each(node, &queue->entries) {
        struct arrival *arrival = container_of(node, struct arrival, node.link);
        if (arrival->kind == ARRIVAL_OFFERED && arrival->size <= BUFFERED_MAX)
            fetch_payload(channel, arrival);
    }
}

void arrival_dequeue(struct channel *channel, enum space space, struct arrival *arrival)
{
    tag_queue_remove(arrival->kind == ARRIVAL_LOST ? &channel->lost : &channel->queued[space],
                     &arrival->node);
    if (space == CONTEXT_USER && channel->queued[space].count == 0)
        list_remove(&channel->has_queued);
}

void arrival_consume(struct channel *channel, struct arrival *arrival, struct wu_request *request)
{
    if (arrival->kind == ARRIVAL_LOST) {
        if (request)
            request_end(request, channel->peer->error);
    } else if (arrival->kind == ARRIVAL_FETCHING) {
        arrival->fetch->arrival = NULL;
        arrival->fetch->heir = request;
    } else if (arrival->kind == ARRIVAL_OFFERED && request) {
        transfer_take(request, arrival->their_id, arrival->address);
    } else if (arrival->kind == ARRIVAL_OFFERED) {
        transfer_reply(
            channel,
            (struct frame){.type = FRAME_FIN, .their_id = arrival->their_id, .size = arrival->size},
            NULL);
    } else {
        if (arrival->kind == ARRIVAL_STORED)
            channel_free_credit(channel, arrival->size);
        if (request) {
            copy_bytes(request->buffer, arrival_payload(arrival), request->capacity);
            request_release(request);
        }
    }
    arrival_free(channel->proto, arrival);
}

void arrival_queue(struct channel *channel, enum space space, struct arrival *arrival)
{
    struct proto *proto = channel->proto;

    arrival->order = proto->arrival_order++ % (1U << ORDER_BITS);
    tag_queue_push(&channel->queued[space], &arrival->node);
    if (space != CONTEXT_USER)
        return;
    if (!list_linked(&channel->has_queued))
        list_append(&proto->has_queued, &channel->has_queued);
    if (proto->probing)
        worker_signal(proto->worker);
    proto->changes.queued = true;
    channel->offered |= arrival->kind == ARRIVAL_OFFERED && arrival->size <= BUFFERED_MAX;
    arrivals_keep_promise(channel);
}

void arrivals_discard(struct channel *channel, enum space space, int64_t first)
{
    list_each(node, &channel->queued[space].entries) {
        struct arrival *arrival = container_of(node, struct arrival, node.link);
        if (arrival->node.tag >= first) {
            arrival_dequeue(channel, space, arrival);
            arrival_consume(channel, arrival, NULL);
        }
    }
}

static bool came_before(const struct arrival *a, const struct arrival *b)
{
    return ((uint32_t)a->order - (uint32_t)b->order) >> (ORDER_BITS - 1) & 1;
}

void arrivals_mark_lost(struct channel *channel)
{
    tag_queue_drop_index(
        &channel->queued[CONTEXT_USER]); /* these are not the oldest with their tags */
    list_each(node, &channel->queued[CONTEXT_USER].entries) {
        struct arrival *arrival = container_of(node, struct arrival, node.link);
        if (arrival->kind != ARRIVAL_OFFERED)
            continue;
        arrival_dequeue(channel, CONTEXT_USER, arrival);
        arrival->kind = ARRIVAL_LOST;
        tag_queue_push(&channel->lost, &arrival->node);
    }
}

struct arrival *arrivals_find(struct channel *channel, enum space space, int64_t tag)
{
    struct arrival *arrival = arrival_of(tag_queue_find(&channel->queued[space], tag));

    if (LIKELY(!channel->lost.count) || space != CONTEXT_USER)
        return arrival;
    struct arrival *lost = arrival_of(tag_queue_find(&channel->lost, tag));
    return lost && (!arrival || came_before(lost, arrival)) ? lost : arrival;
}

struct arrival *arrivals_find_from_any(struct proto *proto, int64_t tag, struct channel **from)
{
    struct arrival *oldest = NULL;

    list_each(node, &proto->has_queued) {
        struct channel *channel = container_of(node, struct channel, has_queued);
        struct arrival *arrival = arrival_of(tag_queue_find(&channel->queued[CONTEXT_USER], tag));
        if (arrival && (!oldest || came_before(arrival, oldest))) {
            oldest = arrival;
            *from = channel;
        }
    }
    return oldest;
}
