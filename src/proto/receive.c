/* Matches messages with receives, whichever comes first. */
#include "proto/unexpected.h"

/* ---- Finding a receive for a message ---- */

static struct wu_request *older(struct wu_request *request, struct tag_entry *node)
{
    struct wu_request *other = node ? container_of(node, struct wu_request, node) : NULL;

    return !request || (other && other->order < request->order) ? other : request;
}

static inline struct wu_request *oldest_for(struct tag_queue *queue, int64_t tag)
{
    struct tag_entry *head = tag_queue_head(queue);

    if (LIKELY(!head || head->tag == tag || head->tag == ANY_TAG))
        return older(NULL, head);
    return older(older(NULL, tag_queue_search(queue, tag)),
                 queue->wild ? tag_queue_search(queue, ANY_TAG) : NULL);
}

static inline void pair_up(struct wu_request *request, struct channel *channel, int64_t tag,
                           size_t size)
{
    request_unindex_buffer(request);
    request->channel = channel;
    request->node.tag = tag;
    request_set_moving(request, size);
    if (UNLIKELY(size > request->capacity))
        request->error = -EMSGSIZE;
    else
        request->capacity = size;
}

/* A message whose payload is lost with its sender fails no receive from any rank. */
static inline struct wu_request *match(struct channel *channel, enum space space, int64_t tag,
                                       size_t size, bool lost)
{
    struct tag_queue *any = &channel->proto->posted;
    struct wu_request *request = oldest_for(&channel->posted[space], tag);

    if (any->count && space == CONTEXT_USER && !lost) {
        struct wu_request *other = oldest_for(any, tag);
        request = older(request, other ? &other->node : NULL);
    }
    if (!request)
        return NULL;
    tag_queue_remove(request->channel ? &channel->posted[space] : any, &request->node);
    pair_up(request, channel, tag, size);
    return request;
}

static void deliver(struct channel *channel, enum space space, struct arrival *arrival)
{
    struct proto *proto = channel->proto;
    bool offered = arrival->kind == ARRIVAL_OFFERED;
    struct wu_request *request =
        match(channel, space, arrival->node.tag, arrival->size, offered && !channel->path);

    if (request || (space == CONTEXT_COLLECTIVE && arrival->node.tag >= proto->revoked_from)) {
        arrival_consume(channel, arrival, request);
    } else {
        arrival_queue(channel, space, arrival);
    }
}

/* ---- Frames ---- */

/* Returns whether a posted receive takes the frame's payload. */
static bool begin_receiving(struct channel *channel, const struct frame *frame)
{
    struct sink *sink = &channel->peer->path->sink;
    struct wu_request *request =
        match(channel, frame->space, (int64_t)frame->tag, frame->length, false);

    if (!request)
        return false;
    channel->inflow.request = request;
    sink->at = request->buffer;
    sink->room = request->capacity;
    return true;
}

static int begin_storing(struct channel *channel, const struct frame *frame)
{
    struct sink *sink = &channel->peer->path->sink;
    struct arrival *arrival =
        arrival_new(channel->proto, (int64_t)frame->tag, ARRIVAL_STORED, frame->length);

    if (!arrival)
        return channel_out_of_memory(channel);
    channel->inflow.arrival = arrival;
    sink->at = arrival_payload(arrival);
    sink->room = arrival->size;
    return 0;
}

int receive_begin(struct channel *channel, const struct frame *frame)
{
    if (UNLIKELY(frame->tag > INT64_MAX || !credit_charge(&channel->credit, frame->length)))
        return junk("a message without credit, or with a bad tag");
    return begin_receiving(channel, frame) ? 0 : begin_storing(channel, frame);
}

int receive_end(struct channel *channel)
{
    struct inflow inflow = channel->inflow;

    channel->inflow.request = NULL;
    channel->inflow.arrival = NULL;
    if (!inflow.request) { /* a receive may have been posted while it was coming in */
        deliver(channel, inflow.space, inflow.arrival);
        /* The last frames of a rank that is gone must be taken in a few passes. */
        return channel->proto->probing && !peer_is_gone(channel->peer) ? PATH_ENOUGH : 0;
    }
    channel_free_credit(channel, inflow.length);
    request_release(inflow.request);
    /* What follows is better left where it is than copied into the queue. */
    return channel->posted[inflow.space].count || channel->proto->posted.count ? 0 : PATH_ENOUGH;
}

/* `size` bytes for `request` are at `payload`, and paid for with `cost`. */
static ALWAYS_INLINE int fill_expected(struct channel *channel, struct wu_request *request,
                                       const void *payload, size_t size, uint32_t cost)
{
    struct tag_queue *posted = &channel->posted[CONTEXT_USER];

    credit_pass(&channel->credit, cost);
    list_remove(&request->node.link);
    posted->count--;
    request->size = size;
    request_finish(request);
    copy_bytes(request->buffer, payload, size);
    return posted->count ? 0 : PATH_ENOUGH;
}

static NEVER_INLINE int fill_expected_larger(struct channel *channel, struct wu_request *request,
                                             const void *payload, size_t size, uint32_t cost)
{
    return fill_expected(channel, request, payload, size, cost);
}

int receive_whole(void *owner, const struct frame *frame, const void *payload)
{
    struct channel *channel = owner;
    struct tag_queue *posted = &channel->posted[CONTEXT_USER];
    struct credit *credit = &channel->credit;
    struct wu_request *request = container_of(posted->entries.next, struct wu_request, node.link);
    size_t size = frame->length;
    uint32_t cost = credit_cost(size);

    if (UNLIKELY(frame->type != FRAME_EAGER || frame->space != CONTEXT_USER || !posted->count ||
                 posted->indexed || channel->proto->posted.count ||
                 request->node.tag != (int64_t)frame->tag || request->node.tag < 0 ||
                 size > request->capacity || request->buffer_is_indexed ||
                 frame->credit > credit->spent || !credit_is_ample(credit, cost)))
        return channel_take_whole(channel, frame, payload);
    credit->spent -= frame->credit;
    /* The first needs no call to copy. */
    return LIKELY(size <= 16) ? fill_expected(channel, request, payload, size, cost)
                              : fill_expected_larger(channel, request, payload, size, cost);
}

int receive_run(void *owner, struct reader *packed)
{
    struct channel *channel = owner;
    struct proto *proto = channel->proto;
    struct tag_queue *posted = &channel->posted[CONTEXT_USER];
    struct list *node = posted->entries.next;
    const uint8_t *at = packed->at, *end = at + packed->left;
    uint32_t cost = 0, most = (uint32_t)(packed->left / FRAME_SHORT_SIZE) * credit_cost(TINY_MAX);
    uint64_t ended = proto->ended_count;

    if (!posted->count || posted->indexed || proto->posted.count ||
        !credit_is_ample(&channel->credit, most))
        return 0;
    while (end - at >= FRAME_SHORT_SIZE && node != &posted->entries) {
        struct wu_request *request = container_of(node, struct wu_request, node.link);
        struct envelope envelope = envelope_load(at);
        size_t size = envelope_length(envelope);
        if (UNLIKELY((uint32_t)envelope.head != envelope_of(CONTEXT_USER, 0, 0, 0).head ||
                     size > TINY_MAX || packed_size(size) > (size_t)(end - at) ||
                     size > request->capacity || request->detached || request->buffer_is_indexed ||
                     request->node.tag != (int64_t)envelope.tag || request->node.tag < 0))
            break;
        node = node->next;
        cost += credit_cost(size);
        request->size = size;
        request->phase = PHASE_ENDED;
        request->ended_at = ended++;
        copy_bytes(request->buffer, at + FRAME_SHORT_SIZE, size);
        at += packed_size(size);
    }
    *packed = reader_on(at, (size_t)(end - at));
    list_drop_before(&posted->entries, node);
    posted->count -= (uint32_t)(ended - proto->ended_count);
    credit_pass(&channel->credit, cost);
    if (ended != proto->ended_count)
        worker_signal(proto->worker);
    proto->ended_count = ended;
    return posted->count ? 0 : PATH_ENOUGH;
}

void receive_abort(struct channel *channel)
{
    if (channel->inflow.arrival)
        arrival_free(channel->proto, channel->inflow.arrival);
    channel->inflow = (struct inflow){0};
}

int receive_offer(struct channel *channel, const struct frame *frame)
{
    if (frame->tag > INT64_MAX || (frame->length && frame->length != frame->size))
        return junk("a malformed envelope");
    channel->pulls.sender_is_away = false;
    if (frame->length && channel->path && begin_receiving(channel, frame)) {
        channel->inflow.request->their_id = frame->id;
        return 0;
    }
    struct arrival *arrival =
        arrival_new(channel->proto, (int64_t)frame->tag, ARRIVAL_OFFERED, frame->size);
    if (!arrival)
        return channel_out_of_memory(channel);
    arrival->address = frame->address;
    arrival->their_id = frame->id;
    deliver(channel, frame->space, arrival);
    return 0;
}

void receive_offer_end(struct wu_request *request)
{
    transfer_reply(
        request->channel,
        (struct frame){.type = FRAME_FIN, .their_id = request->their_id, .size = request->size},
        request);
    request_release(request);
}

/* ---- Finding a message for a receive ---- */

/* Returns whether a queued message has matched. */
static inline bool take_queued(struct wu_request *request)
{
    struct channel *channel = request->channel;
    struct arrival *arrival =
        channel ? arrivals_find(channel, request->space, request->node.tag)
                : arrivals_find_from_any(request->proto, request->node.tag, &channel);

    if (!arrival)
        return false;
    arrival_dequeue(channel, request->space, arrival);
    pair_up(request, channel, arrival->node.tag, arrival->size);
    arrival_consume(channel, arrival, request);
    arrivals_keep_promise(channel);
    return true;
}

void receive_unmatch(struct wu_request *request)
{
    list_remove(&request->in_channel);
    request->channel = NULL;
    request->node.tag = request->asked_tag;
    request->capacity = request->asked_capacity;
    request->error = 0;
    request->proto->must_repost = true;
}

/* Builds the queue again from the list of all receives from any rank, which has their order. */
void receive_repost(struct proto *proto)
{
    struct list rest; /* a match may end any receive, which then takes itself off this list */

    if (!proto->must_repost)
        return;
    proto->must_repost = false;
    list_init(&rest);
    for (struct list *node; (node = list_pop(&proto->any_rank));)
        list_append(&rest, node);
    for (struct list *node; (node = list_pop(&rest));) {
        struct wu_request *request = container_of(node, struct wu_request, in_any_rank);
        list_append(&proto->any_rank, node);
        if (request->phase == PHASE_POSTED)
            tag_queue_remove(&proto->posted, &request->node);
        else if (request->channel || take_queued(request))
            continue;
        request_unindex_buffer(request);
        request->phase = PHASE_POSTED;
        tag_queue_push(&proto->posted, &request->node);
    }
}

int proto_receive(struct proto *proto, int rank, enum space space, int64_t tag, void *buffer,
                  size_t capacity, struct wu_request **out)
{
    struct channel *channel = rank == WU_ANY_RANK ? NULL : channel_get(proto, rank);
    struct wu_request *request = channel || rank == WU_ANY_RANK ? pool_get(&proto->requests) : NULL;

    if (UNLIKELY(!request))
        return fail_memory("a request");
    request_init(request, proto, channel, REQUEST_RECEIVE, buffer, capacity);
    request->space = (uint8_t)space;
    request->node.tag = tag;
    request->order = proto->order++;
    if (!channel) {
        request->from_any = true;
        request->asked_tag = tag;
        request->asked_capacity = capacity;
        list_append(&proto->any_rank, &request->in_any_rank);
    }
    *out = request;
    if (take_queued(request))
        return 0;
    if (UNLIKELY(channel && !channel->path && peer_is_gone(channel->peer))) {
        request_set_moving(request, 0);
        request_end(request, channel->peer->error);
        return 0;
    }
    tag_queue_push(channel ? &channel->posted[space] : &proto->posted, &request->node);
    if (channel && channel->path)
        path_activate(channel->path);
    return 0;
}

int proto_probe(struct proto *proto, int rank, int64_t tag, wu_status *status)
{
    struct channel *channel = rank == WU_ANY_RANK ? NULL : channel_get(proto, rank);

    if (!channel && rank != WU_ANY_RANK)
        return fail_memory("a peer");
    struct arrival *arrival = channel ? arrivals_find(channel, CONTEXT_USER, tag)
                                      : arrivals_find_from_any(proto, tag, &channel);
    if (!channel)
        return proto_report_death(proto, status);
    bool failed = arrival ? arrival->kind == ARRIVAL_LOST : peer_is_gone(channel->peer);
    if (status && (arrival || failed))
        *status = (wu_status){.rank = channel->peer->rank,
                              .error = failed ? channel->peer->error : 0,
                              .tag = arrival ? arrival->node.tag : tag,
                              .size = arrival ? arrival->size : 0};
    return failed ? peer_failure(channel->peer) : arrival != NULL;
}

bool proto_self_send_would_block(struct proto *proto, int64_t tag, size_t size)
{
    struct channel *channel = channel_get(proto, proto->peers->rank);

    return channel && channel->path && !channel_sends_whole(channel, size) &&
           (size > BUFFERED_MAX || channel->queued[CONTEXT_USER].count >= BUFFERED_COUNT) &&
           !oldest_for(&channel->posted[CONTEXT_USER], tag) && !oldest_for(&proto->posted, tag);
}
