/* Keeps the match contexts, and each peer's queues in them. */
#include "proto/context.h"

#include "proto/abort.h"
#include "proto/receive.h"
#include "proto/remote.h"
#include "proto/transfer.h"
#include "proto/unexpected.h"
#include "util/secret.h"

#include <stdlib.h>

/* ---- A peer's queues ---- */

static bool table_set(struct queues_table *table, uint16_t id, struct match_queues *queues)
{
    if (id >= table->capacity && queues) {
        uint32_t capacity = 2U * id;
        struct match_queues **all = reallocarray(table->all, capacity, sizeof(void *));
        if (!all)
            return false;
        memset(all + table->capacity, 0, (capacity - table->capacity) * sizeof(void *));
        *table = (struct queues_table){all, capacity};
    }
    if (id < table->capacity)
        table->all[id] = queues;
    return true;
}

static void queues_init(struct match_queues *queues, struct match_context *context,
                        struct channel *channel)
{
    *queues = (struct match_queues){.context = context, .channel = channel};
    request_queue_init(&queues->posted);
    tag_queue_init(&queues->unexpected);
    tag_queue_init(&queues->lost);
    list_init(&queues->in_with_unexpected);
    list_init(&queues->in_deaths);
    list_append(&context->queues, &queues->in_context);
    list_append(&channel->all_queues, &queues->in_channel);
}

static void announce(struct match_queues *queues)
{
    struct match_context *context = queues->context;

    if (context_is_named(context->id))
        transfer_send_header(queues->channel,
                             (struct frame){.type = FRAME_CONTEXT_BIND,
                                            .context = context->id,
                                            .tag = (uint64_t)context->by_name.tag},
                             NULL);
    if (context->events && context->events->on_connected)
        context->events->on_connected(context, queues->channel);
}

/* Counts each member once, whether it leaves the context, or goes altogether, or both. */
static void count_gone(struct match_queues *queues)
{
    queues->context->gone += !queues->is_counted_gone;
    queues->is_counted_gone = true;
}

struct match_queues *queues_add(struct match_context *context, struct channel *channel)
{
    struct match_queues *queues = malloc(sizeof *queues);

    if (!queues || !table_set(&channel->by_own_id, context->id, queues)) {
        free(queues);
        return NULL;
    }
    queues_init(queues, context, channel);
    if (peer_is_gone(channel->peer))
        count_gone(queues);
    else if (channel->path)
        announce(queues);
    return queues;
}

/* As context_queues, for a channel that exists. NULL also if its peer is no member. */
static struct match_queues *queues_of_member(struct match_context *context, struct channel *channel)
{
    struct match_queues *queues = channel_queues(channel, context->id);

    if (queues || context_rank_of(context, channel->peer->rank) < 0)
        return queues;
    queues = queues_add(context, channel);
    if (!queues)
        channel_out_of_memory(channel);
    return queues;
}

/* No receive is posted in them. */
static void queues_close(struct match_queues *queues)
{
    struct channel *channel = queues->channel;

    unexpected_discard(queues, 0);
    unexpected_discard_lost(queues);
    tag_queue_drop_index(&queues->posted);
    tag_queue_drop_index(&queues->unexpected);
    tag_queue_drop_index(&queues->lost);
    list_remove(&queues->in_context);
    list_remove(&queues->in_channel);
    list_remove(&queues->in_deaths);
    if (!context_is_named(queues->context->id))
        return;
    if (channel->incoming.queues == queues)
        channel->incoming.queues = &channel->queues[CONTEXT_CLOSED];
    table_set(&channel->by_own_id, queues->context->id, NULL);
    if (queues_table_get(&channel->by_peer_id, queues->peer_id) == queues)
        table_set(&channel->by_peer_id, queues->peer_id, NULL);
    free(queues);
}

void channel_open_queues(struct channel *channel)
{
    list_init(&channel->all_queues);
    for (int id = 0; id < CONTEXT_FIRST_NAMED; id++)
        queues_init(&channel->queues[id], channel->proto->contexts[id], channel);
}

void channel_close_queues(struct channel *channel)
{
    list_each(node, &channel->all_queues)
        queues_close(container_of(node, struct match_queues, in_channel));
    free(channel->by_own_id.all);
    free(channel->by_peer_id.all);
}

int queues_failure(const struct match_queues *queues)
{
    const struct peer *peer = queues->channel->peer;
    char name[PEER_NAME_MAX];

    return peer_is_gone(peer) ? peer_failure(peer)
                              : fail(ECONNRESET, "%s has left this sub-job",
                                     peer_name(peer->peers, peer->rank, name));
}

/* ---- Contexts ---- */

static void context_init(struct match_context *context, struct proto *proto, uint16_t id,
                         const struct context_events *events)
{
    *context = (struct match_context){.proto = proto, .events = events, .id = id};
    request_queue_init(&context->posted_any);
    list_init(&context->any_source);
    list_init(&context->queues);
    list_init(&context->with_unexpected);
    list_init(&context->deaths);
    list_init(&context->requests);
    list_init(&context->ended);
    list_init(&context->remotes);
    list_append(&proto->all_contexts, &context->in_proto);
}

void context_open_fixed(struct match_context *context, struct proto *proto, uint16_t id,
                        const struct context_events *events)
{
    context_init(context, proto, id, events);
    proto->contexts[id] = context;
}

static bool always_revoked(struct match_context *context, int64_t tag)
{
    (void)context, (void)tag;
    return true;
}

static int ignore_revocation(struct match_context *context, const struct frame *frame)
{
    (void)context, (void)frame;
    return 0;
}

void contexts_init(struct proto *proto)
{
    static const struct context_events drop_all = {always_revoked, ignore_revocation, NULL, NULL};

    list_init(&proto->all_contexts);
    tag_queue_init(&proto->contexts_by_name);
    context_open_fixed(&proto->closed_context, proto, CONTEXT_CLOSED, &drop_all);
}

uint64_t context_name(uint64_t base, const char *purpose, const void *bytes, size_t size)
{
    uint8_t hash[SECRET_SIZE] = {0};
    struct writer writer = writer_on(hash, sizeof hash);
    struct reader reader = reader_on(hash, sizeof hash);

    put_number(&writer, base, 8);
    secret_mix(hash, purpose, bytes, size);
    return get_number(&reader, 8) >> 1 | 1; /* a tag_queue takes no negative tag */
}

static void note_peer_ended(struct match_context *context, struct channel *channel)
{
    struct match_queues *queues = context->members ? queues_of_member(context, channel)
                                                   : channel_queues(channel, context->id);

    if (!queues)
        return;
    if (context->members || !peer_is_attached(channel->peer))
        count_gone(queues);
    unexpected_mark_lost(queues);
    receive_repost(context);
    if (channel->peer->died && !queues->has_left && !list_linked(&queues->in_deaths) &&
        (!channel->is_forgotten || context_is_named(context->id)))
        list_append(&context->deaths, &queues->in_deaths);
}

/* A member may have gone since it agreed to be one. */
static void note_ended_members(struct match_context *context)
{
    for (int rank = 0; context->members && rank < context->members->count; rank++) {
        const struct peer *peer = context->proto->peers->all[context->members->peers[rank]];
        if (peer && peer->channel && peer_is_gone(peer))
            note_peer_ended(context, peer->channel);
    }
}

int context_open(struct match_context *context, struct proto *proto, uint64_t name,
                 const struct members *members, const struct context_events *events)
{
    if (proto->contexts_by_name.count > UINT16_MAX - CONTEXT_FIRST_NAMED)
        return fail(EMFILE,
                    "this process has too many sub-jobs: leave those that it has done with");
    uint32_t handle = handles_add(&proto->named_contexts, context);
    if (!handle)
        return fail_memory("a sub-job");
    context_init(context, proto, (uint16_t)(handle + CONTEXT_HANDLE_OFFSET), events);
    context->members = members;
    context->by_name.tag = (int64_t)name;
    tag_queue_push(&proto->contexts_by_name, &context->by_name);
    note_ended_members(context);
    return 0;
}

static void send_left(struct channel *channel, uint64_t name)
{
    transfer_send_header(channel, (struct frame){.type = FRAME_CONTEXT_LEFT, .tag = name}, NULL);
}

void context_tell_connected(struct match_context *context)
{
    const struct members *members = context->members;

    for (int rank = 0; rank < members->count; rank++) {
        struct channel *channel = channel_if_open(context->proto, members->peers[rank]);
        if (channel && !channel_queues(channel, context->id))
            send_left(channel, (uint64_t)context->by_name.tag);
    }
}

void context_close(struct match_context *context)
{
    struct proto *proto = context->proto;

    if (!proto)
        return;
    uint32_t handle = context->id - CONTEXT_HANDLE_OFFSET;
    while (!list_empty(&context->requests))
        request_abandon(container_of(context->requests.next, struct wu_request, in_context));
    remotes_close_in(context);
    list_each(node, &context->queues) {
        struct match_queues *queues = container_of(node, struct match_queues, in_context);
        send_left(queues->channel, (uint64_t)context->by_name.tag);
        queues_close(queues);
    }
    tag_queue_drop_index(&context->posted_any);
    tag_queue_remove(&proto->contexts_by_name, &context->by_name);
    handles_remove(&proto->named_contexts, &handle);
    list_remove(&context->in_proto);
    context->proto = NULL;
}

void contexts_cancel_receives(struct proto *proto)
{
    list_each(node, &proto->all_contexts) {
        struct tag_queue *posted = &container_of(node, struct match_context, in_proto)->posted_any;
        while (posted->count)
            request_cancel(request_of(tag_queue_head(posted)));
        tag_queue_drop_index(posted);
    }
}

/* ---- Events ---- */

void contexts_on_connected(struct channel *channel)
{
    list_each(node, &channel->all_queues)
        announce(container_of(node, struct match_queues, in_channel));
}

void contexts_on_peer_ended(struct channel *channel)
{
    list_each(node, &channel->proto->all_contexts)
        note_peer_ended(container_of(node, struct match_context, in_proto), channel);
    worker_signal(channel->proto->worker);
}

void contexts_on_peer_forgotten(struct channel *channel)
{
    list_each(node, &channel->all_queues) {
        struct match_queues *queues = container_of(node, struct match_queues, in_channel);
        unexpected_discard(queues, 0);
        unexpected_discard_lost(queues);
        if (!context_is_named(queues->context->id))
            list_remove(&queues->in_deaths);
    }
}

static struct match_queues *queues_named(struct channel *channel, uint64_t name)
{
    struct tag_entry *entry =
        name <= INT64_MAX ? tag_queue_find(&channel->proto->contexts_by_name, (int64_t)name) : NULL;

    return entry ? queues_of_member(container_of(entry, struct match_context, by_name), channel)
                 : NULL;
}

int context_on_bind(struct channel *channel, const struct frame *frame)
{
    if (!context_is_named(frame->context))
        return junk("a name for a context with a fixed id");
    struct match_queues *queues = queues_named(channel, frame->tag);
    if (queues && queues->peer_id)
        return junk("a second id for one context");
    if (!table_set(&channel->by_peer_id, frame->context, queues))
        return channel_out_of_memory(channel);
    if (queues)
        queues->peer_id = frame->context;
    else
        send_left(channel, frame->tag);
    return 0;
}

/* One that has had its answer may have been received, though its own completion is still to come.
 * One that has been aborted has its result already. */
static bool is_unanswered_send(const struct wu_request *request)
{
    return request->kind == REQUEST_SEND && request->abort.step == ABORT_NONE &&
           rndv_sender_awaits_frames(&request->rndv.sender);
}

void context_on_left(struct channel *channel, const struct frame *frame)
{
    struct match_queues *queues = queues_named(channel, frame->tag);

    if (!queues || queues->has_left)
        return;
    queues->has_left = true;
    count_gone(queues);
    for (struct tag_entry *entry; (entry = tag_queue_head(&queues->posted));)
        request_end(request_of(entry), -ECONNRESET);
    list_each(node, &channel->requests) {
        struct wu_request *request = container_of(node, struct wu_request, in_channel);
        if (request->context_id != queues->context->id)
            continue;
        if (request->kind == REQUEST_WATCH)
            request_end(request, 0);
        else if (is_unanswered_send(request))
            request->error = -ECONNRESET; /* the peer drops the message, and its FIN ends this */
    }
    channel->proto->peer_changed = true;
    worker_signal(channel->proto->worker);
}
