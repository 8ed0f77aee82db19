/* A channel's life, and the frames that come in on it. */
#include "proto/unexpected.h"

#include <stdlib.h>

/* A receive may be cancelled wherever it stands in its queue. */
static void init_posted(struct tag_queue *queue)
{
    tag_queue_init_removable(queue, offsetof(struct wu_request, back_link) -
                                        offsetof(struct wu_request, node));
}

static struct channel *channel_of(struct proto *proto, struct peer *peer)
{
    struct channel *channel = peer->channel;

    if (channel || !(channel = calloc(1, sizeof *channel)))
        return channel;
    channel->peer = peer;
    channel->proto = proto;
    list_init(&channel->waiting);
    list_init(&channel->requests);
    list_init(&channel->has_queued);
    list_init(&channel->unreported);
    list_init(&channel->pulls.requests);
    list_init(&channel->pulls.link);
    tag_queue_init(&channel->lost);
    for (int space = 0; space < SPACES; space++) {
        init_posted(&channel->posted[space]);
        tag_queue_init(&channel->queued[space]);
    }
    list_append(&proto->channels, &channel->link);
    return peer->channel = channel;
}

struct channel *channel_open(struct proto *proto, int rank)
{
    struct peer *peer = peers_get(proto->peers, rank);
    struct channel *channel = peer ? channel_of(proto, peer) : NULL;

    if (channel)
        peer_want(peer);
    return channel;
}

int channel_out_of_memory(struct channel *channel)
{
    int rc = fail(ENOMEM, "this rank ran out of memory");

    if (channel->path)
        path_break(channel->path, rc);
    return rc;
}

bool channel_withdraw(struct channel *channel, struct outgoing *outgoing)
{
    if (!path_withdraw(outgoing))
        return false;
    if (outgoing->frame.type == FRAME_EAGER)
        credit_undo_spend(&channel->credit, outgoing->frame.length);
    credit_undo_repay(&channel->credit, outgoing->frame.credit);
    return true;
}

static void send_revocation(struct channel *channel)
{
    const struct proto *proto = channel->proto;

    transfer_reply(channel,
                   (struct frame){.type = FRAME_REVOKE,
                                  .tag = (uint64_t)proto->revoked_from,
                                  .id = (uint32_t)proto->culprit},
                   NULL);
}

/* Whoever waits for us in a collective is connected to us, or soon will be; and it tells those who
 * wait for it. */
void message_revoke(struct proto *proto, int64_t first, int culprit)
{
    if (first >= proto->revoked_from)
        return;
    proto->revoked_from = first;
    proto->culprit = culprit;
    worker_signal(proto->worker);
    list_each(node, &proto->channels) {
        struct channel *channel = container_of(node, struct channel, link);
        send_revocation(channel);
        arrivals_discard(channel, CONTEXT_COLLECTIVE, first);
    }
}

static int begin_other(struct channel *channel, const struct frame *frame)
{
    switch (frame->type) {
    case FRAME_CREDIT:
        return 0;
    case FRAME_RTS:
        return receive_offer(channel, frame);
    case FRAME_CTS:
    case FRAME_CTS_RDMA:
        return transfer_on_pull(channel, frame);
    case FRAME_DATA:
    case FRAME_WRITTEN:
        return transfer_on_data(channel, frame);
    case FRAME_FIN:
        return transfer_on_done(channel, frame);
    case FRAME_PUT:
    case FRAME_PUT_RTS:
    case FRAME_GET:
    case FRAME_REGION_QUERY:
        return region_on_frame(channel, frame);
    case FRAME_REGION_RKEY:
    case FRAME_REGION_CLOSED:
        return direct_on_window(channel, frame);
    case FRAME_REVOKE:
        if (frame->tag > INT64_MAX || frame->id >= (uint32_t)channel->proto->peers->size)
            return junk("a malformed revocation");
        message_revoke(channel->proto, (int64_t)frame->tag, (int)frame->id);
        return 0;
    default:
        return junk("an unknown kind of frame");
    }
}

static int on_begin(void *owner, const struct frame *frame)
{
    struct channel *channel = owner;

    channel->inflow =
        (struct inflow){.length = frame->length, .type = frame->type, .space = frame->space};
    if (UNLIKELY(frame->space >= SPACES || !credit_returned(&channel->credit, frame->credit)))
        return junk("a malformed header");
    return LIKELY(frame->type == FRAME_EAGER) ? receive_begin(channel, frame)
                                              : begin_other(channel, frame);
}

static int on_end(void *owner)
{
    struct channel *channel = owner;
    struct wu_request *request = channel->inflow.request;

    if (LIKELY(channel->inflow.type == FRAME_EAGER))
        return receive_end(channel);
    channel->inflow.request = NULL;
    if (request && channel->inflow.type == FRAME_RTS)
        receive_offer_end(request);
    else if (request)
        transfer_arrived(request, channel->inflow.length);
    return 0;
}

NEVER_INLINE int channel_take_whole(struct channel *channel, const struct frame *frame,
                                    const void *payload)
{
    struct path *path = channel->peer->path;
    int rc = path_begin(path, frame);
    if (rc < 0)
        return rc;
    sink_fill(&path->sink, payload, frame->length);
    return on_end(channel);
}

static int on_connected(void *proto, struct peer *peer)
{
    static const struct path_events events = {on_begin, on_end, receive_whole, receive_run,
                                              remote_on_memory};
    struct channel *channel = channel_of(proto, peer);
    const struct transport *transport = peer->path->transport;
    size_t limit = peer->peers->settings->max_transfer;

    if (!channel)
        return fail(ENOMEM, "this rank ran out of memory");
    channel->path = peer->path;
    channel->path->events = &events;
    channel->path->owner = channel;
    channel->max_transfer =
        limit ? min_size(limit, transport->max_transfer) : transport->max_transfer;
    channel->eager_max = min_size(transport->eager_max, channel->max_transfer);
    channel->inject_max = min_size(transport->inject_max, channel->eager_max);
    channel->proto->changes.peer_changed = true;
    if (channel->proto->revoked_from != INT64_MAX)
        send_revocation(channel);
    send_resume(channel);
    return 0;
}

static void on_ending(void *proto, struct peer *peer)
{
    (void)proto;
    if (peer->channel)
        ((struct channel *)peer->channel)->path = NULL;
}

static void end_requests(struct channel *channel, int error)
{
    channel->path = NULL;
    receive_abort(channel);
    for (int space = 0; space < SPACES; space++)
        for (struct tag_entry *node; (node = tag_queue_head(&channel->posted[space]));)
            request_end(container_of(node, struct wu_request, node), error);
    while (!list_empty(&channel->requests)) {
        struct wu_request *request =
            container_of(channel->requests.next, struct wu_request, in_channel);
        bool has_succeeded = request->kind == REQUEST_WATCH ? channel->peer->state == PEER_LEFT
                                                            : send_is_confirmed(request);
        request_end(request, has_succeeded ? 0 : error);
    }
}

static void on_ended(void *arg, struct peer *peer)
{
    struct proto *proto = arg;
    struct channel *channel = peer->channel;

    proto->changes.peer_changed = true;
    if (!channel)
        return;
    end_requests(channel, peer->error);
    arrivals_mark_lost(channel);
    receive_repost(proto);
    if (peer->died)
        list_append(&proto->deaths, &channel->unreported);
}

bool proto_take_changes(struct proto *proto)
{
    bool queued = proto->changes.queued && !list_empty(&proto->has_queued);
    bool ended = proto->changes.ended_count != proto->ended_count &&
                 proto->collected_count != proto->ended_count;
    bool peer_changed = proto->changes.peer_changed;

    proto->changes.ended_count = proto->ended_count;
    proto->changes.queued = proto->changes.peer_changed = false;
    return queued || ended || peer_changed;
}

int proto_report_death(struct proto *proto, wu_status *status)
{
    struct list *node = list_pop(&proto->deaths);

    if (!node)
        return 0;
    struct peer *peer = container_of(node, struct channel, unreported)->peer;
    if (status)
        *status = (wu_status){.rank = peer->rank, .error = -ECONNRESET, .tag = ANY_TAG};
    return peer_failure(peer);
}

void proto_open(struct proto *proto, struct worker *worker, struct peers *peers)
{
    static const struct peer_events events = {on_connected, on_ending, on_ended};

    *proto = (struct proto){.worker = worker,
                            .peers = peers,
                            .revoked_from = INT64_MAX,
                            .requests.size = sizeof(struct wu_request)};
    arrivals_init(proto);
    transfer_init(proto);
    direct_init(proto);
    init_posted(&proto->posted);
    list_init(&proto->any_rank);
    list_init(&proto->channels);
    list_init(&proto->has_queued);
    list_init(&proto->deaths);
    list_init(&proto->pulling);
    list_init(&proto->ended);
    peers->events = &events;
    peers->arg = proto;
}

void proto_stop(struct proto *proto)
{
    list_each(node, &proto->channels)
        container_of(node, struct channel, link)->path = NULL;
}

void proto_close(struct proto *proto)
{
    while (proto->posted.count)
        request_cancel(container_of(tag_queue_head(&proto->posted), struct wu_request, node));
    list_each(node, &proto->channels) {
        struct channel *channel = container_of(node, struct channel, link);
        end_requests(channel, -ECANCELED);
        for (int space = 0; space < SPACES; space++) {
            arrivals_discard(channel, (enum space)space, 0);
            tag_queue_drop_index(&channel->queued[space]);
            tag_queue_drop_index(&channel->posted[space]);
        }
        tag_queue_drop_index(&channel->lost);
    }
    tag_queue_drop_index(&proto->posted);
    remotes_close(proto);
    regions_close(proto);
    for (struct list *node; (node = list_pop(&proto->channels));)
        free(container_of(node, struct channel, link));
    handles_free(&proto->ids);
    pool_clear(&proto->requests);
    pool_clear(&proto->arrivals);
    pool_clear(&proto->parcels);
    pool_clear(&proto->errands);
    for (int i = 0; i < PAYLOAD_POOLS; i++)
        pool_clear(&proto->payloads[i]);
}
