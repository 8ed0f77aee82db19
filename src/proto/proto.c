/* Joins the protocols to the peers below: it routes each frame that comes in, and ends the requests
 * of a peer that has gone. */
#include "proto/context.h"
#include "proto/receive.h"
#include "proto/region.h"
#include "proto/remote.h"
#include "proto/rndv.h"
#include "proto/send.h"
#include "proto/stripe.h"
#include "proto/stripe_input.h"
#include "proto/transfer.h"
#include "proto/unexpected.h"

#include <stdlib.h>

_Static_assert((int)MAX_TRANSFER <= FRAME_LENGTH_MAX, "a header can hold any length");

/* ---- Frames ---- */

static int begin_long_frame(struct channel *channel, const struct frame *frame)
{
    struct match_queues *queues = channel->incoming.queues;
    struct match_context *context = queues->context;

    switch (frame->type) {
    case FRAME_RTS:
        return receive_on_rts(queues, frame);
    case FRAME_CTS:
    case FRAME_CTS_RDMA:
        return rndv_on_cts(channel, frame);
    case FRAME_DATA:
    case FRAME_WRITTEN:
        return rndv_on_data(channel, frame);
    case FRAME_FIN:
        return rndv_on_fin(channel, frame);
    case FRAME_ABORT:
        return receive_on_abort(queues, frame);
    case FRAME_STOP:
        return rndv_on_stop(channel, frame);
    case FRAME_STRIPE_ACK:
        return stripes_on_ack(channel, frame);
    case FRAME_KEY_QUERY:
        return stripe_keys_on_query(channel, frame);
    case FRAME_KEY:
        return stripe_keys_on_key(channel, frame);
    case FRAME_PUT:
    case FRAME_PUT_RTS:
    case FRAME_GET:
        return region_on_access(channel, frame);
    case FRAME_REGION_QUERY:
        return region_on_query(channel, frame);
    case FRAME_REGION_RKEY:
    case FRAME_REGION_CLOSED:
        return remote_on_rkey(channel, frame);
    case FRAME_REVOKE:
        if (context->id == CONTEXT_COLLECTIVE && peer_is_attached(channel->peer))
            return junk("a revocation from outside the job");
        return context->events ? context->events->on_revoke(context, frame)
                               : junk("a revocation in a context that has none");
    case FRAME_CONTEXT_BIND:
        return context_on_bind(channel, frame);
    case FRAME_CONTEXT_LEFT:
        context_on_left(channel, frame);
        return 0;
    default:
        return junk("an unknown kind of frame");
    }
}

static int on_frame_begin(void *owner, const struct frame *frame)
{
    struct channel *channel = owner;

    channel->incoming =
        (struct incoming_frame){.length = frame->length,
                                .type = frame->type,
                                .queues = channel_queues_for_frame(channel, frame->context)};
    if (UNLIKELY(!credit_returned(&channel->credit, frame->credit)))
        return junk("a malformed header");
    if (LIKELY(frame->type == FRAME_EAGER))
        return receive_eager_begin(channel->incoming.queues, frame);
    return frame->type == FRAME_CREDIT ? 0 : begin_long_frame(channel, frame);
}

static int on_frame_end(void *owner)
{
    struct channel *channel = owner;
    struct wu_request *request = channel->incoming.request;

    if (LIKELY(channel->incoming.type == FRAME_EAGER))
        return receive_eager_end(channel->incoming.queues);
    channel->incoming.request = NULL;
    if (request && channel->incoming.is_striped)
        stripe_input_acknowledge(request, channel->incoming.length, 0);
    if (request)
        rndv_payload_arrived(request, channel->incoming.length);
    return 0;
}

static bool owner_takes(struct channel *channel, const struct frame *frame, const void *payload)
{
    if (frame->type != FRAME_EAGER || frame->context == CONTEXT_USER || frame->tag > INT64_MAX)
        return false;
    struct match_queues *queues = channel_queues_for_frame(channel, frame->context);
    const struct context_events *events = queues->context->events;
    return events && events->take_whole &&
           events->take_whole(queues, (int64_t)frame->tag, payload, frame->length);
}

int proto_settle_credit(struct channel *channel, const struct frame *frame)
{
    if (UNLIKELY(!credit_returned(&channel->credit, frame->credit) ||
                 !credit_charge(&channel->credit, frame->length)))
        return junk("a message without credit");
    transfer_free_credit(channel, frame->length);
    return 0;
}

/* Polling stops, so that the owner can post its next receive in time; but not for a rank that is
 * gone, whose last frames get few passes. */
static int settle_taken(struct channel *channel, const struct frame *frame)
{
    int rc = proto_settle_credit(channel, frame);

    return rc == 0 && channel->path ? PATH_ENOUGH : rc;
}

NEVER_INLINE int proto_take_whole(struct channel *channel, const struct frame *frame,
                                  const void *payload)
{
    if (owner_takes(channel, frame, payload))
        return settle_taken(channel, frame);
    struct path *path = channel_input(channel);
    int rc = path_begin(path, frame);
    if (rc < 0)
        return rc;
    sink_fill(&path->sink, payload, frame->length);
    return on_frame_end(channel);
}

/* ---- Peers ---- */

static int on_peer_connected(void *arg, struct peer *peer)
{
    static const struct path_events events = {on_frame_begin, on_frame_end, receive_whole,
                                              receive_packed, remote_on_fd};
    struct proto *proto = arg;
    struct channel *channel = channel_of(proto, peer);
    size_t limit = peer->peers->settings->max_transfer;

    if (!channel || !channel_start(channel, channel_input(channel)))
        return fail(ENOMEM, "this rank ran out of memory");
    channel->path->events = &events;
    channel->path->owner = channel;
    const struct transport *transport = channel->path->transport;
    channel->max_transfer =
        limit ? min_size(limit, transport->max_transfer) : transport->max_transfer;
    channel->eager_max = min_size(transport->eager_max, channel->max_transfer);
    channel->inject_max = min_size(transport->inject_max, channel->eager_max);
    proto->peer_changed = true;
    contexts_on_connected(channel);
    send_resume(channel);
    return 0;
}

static void on_bulk_changed(struct bulk_path *bulk)
{
    stripe_input_on_path_change(bulk);
    if (bulk->is_own)
        stripes_on_path_change(bulk->peer->channel, bulk);
}

static void on_peer_ending(void *arg, struct peer *peer)
{
    (void)arg;
    if (peer->channel)
        channel_stop(peer->channel);
}

static void end_requests(struct channel *channel, int error)
{
    channel_stop(channel);
    if (channel->incoming.unexpected)
        unexpected_free(channel->proto, channel->incoming.unexpected);
    channel->incoming = (struct incoming_frame){0};
    copy_job_cancel(&channel->push_job);
    stripes_close(channel);
    list_each(node, &channel->all_queues) {
        struct tag_queue *posted = &container_of(node, struct match_queues, in_channel)->posted;
        while (posted->count)
            request_end(request_of(tag_queue_head(posted)), error);
    }
    while (!list_empty(&channel->requests)) {
        struct wu_request *request =
            container_of(channel->requests.next, struct wu_request, in_channel);
        bool has_succeeded =
            request->kind == REQUEST_WATCH
                ? channel->peer->state == PEER_LEFT
                : request->kind == REQUEST_SEND && rndv_sender_is_confirmed(&request->rndv.sender);
        request_end(request, has_succeeded ? 0 : error);
    }
}

static void channel_free(struct channel *channel)
{
    list_remove(&channel->in_channels);
    free(channel);
}

static void on_peer_ended(void *arg, struct peer *peer)
{
    struct proto *proto = arg;
    /* A sub-job must count a member as gone, even one that no request has named. */
    struct channel *channel = peer_is_attached(peer) ? peer->channel : channel_of(proto, peer);

    proto->peer_changed = true;
    if (!channel)
        return;
    end_requests(channel, peer->failure.code);
    contexts_on_peer_ended(channel);
}

static void on_peer_forgotten(void *arg, struct peer *peer)
{
    struct channel *channel = peer->channel;

    (void)arg;
    if (!channel)
        return;
    channel->is_forgotten = true;
    channel_stop(channel);
    contexts_on_peer_forgotten(channel);
}

static bool on_peer_release(void *arg, struct peer *peer)
{
    struct channel *channel = peer->channel;

    (void)arg;
    if (!channel)
        return true;
    if (channel->uncollected)
        return false;
    channel_close_queues(channel);
    channel_free(channel);
    return true;
}

int proto_report_death(struct match_context *context, wu_status *status)
{
    struct list *node = context->deaths.next;

    if (list_empty(&context->deaths))
        return 0;
    if (!worker_tests_for_others(context->proto->worker))
        list_remove(node);
    struct peer *peer = container_of(node, struct match_queues, in_deaths)->channel->peer;
    if (status)
        *status = (wu_status){
            .rank = context_rank_of(context, peer->rank), .error = -ECONNRESET, .tag = ANY_TAG};
    return peer_failure(peer);
}

bool proto_take_changes(struct match_context *context)
{
    struct proto *proto = context->proto;
    bool queued = context->has_new_unexpected && !list_empty(&context->with_unexpected);
    bool ended = proto->ended_count_seen != proto->ended_count &&
                 proto->collected_count != proto->ended_count;
    bool peer_changed = proto->peer_changed;

    proto->ended_count_seen = proto->ended_count;
    context->has_new_unexpected = proto->peer_changed = false;
    return queued || ended || peer_changed;
}

/* ---- Opening and closing ---- */

void proto_open(struct proto *proto, struct worker *worker, struct peers *peers)
{
    static const struct peer_events events = {on_peer_connected, on_peer_ending,  on_peer_ended,
                                              on_peer_forgotten, on_peer_release, on_bulk_changed};

    *proto = (struct proto){
        .worker = worker, .peers = peers, .requests.size = sizeof(struct wu_request)};
    list_init(&proto->channels);
    list_init(&proto->timed_channels);
    list_init(&proto->parts_in_use);
    copier_init(&proto->copier, worker);
    contexts_init(proto);
    unexpected_init(proto);
    transfer_init(proto);
    remotes_init(proto);
    peers->events = &events;
    peers->arg = proto;
}

void proto_stop(struct proto *proto)
{
    list_each(node, &proto->channels)
        channel_stop(container_of(node, struct channel, in_channels));
}

void proto_close(struct proto *proto)
{
    contexts_cancel_receives(proto);
    list_each(node, &proto->channels) {
        struct channel *channel = container_of(node, struct channel, in_channels);
        end_requests(channel, -ECANCELED);
        channel_close_queues(channel);
    }
    remotes_close(proto);
    regions_close(proto);
    for (struct list *node; (node = list_pop(&proto->channels));)
        channel_free(container_of(node, struct channel, in_channels));
    free(proto->open);
    proto->open_capacity = 0;
    handles_free(&proto->request_ids);
    handles_free(&proto->named_contexts);
    tag_queue_drop_index(&proto->contexts_by_name);
    pool_clear(&proto->requests);
    pool_clear(&proto->unexpected);
    pool_clear(&proto->fragments);
    pool_clear(&proto->pushes);
    for (int i = 0; i < PAYLOAD_POOLS; i++)
        pool_clear(&proto->payloads[i]);
}
