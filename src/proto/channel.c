/* Makes, starts and stops channels, queues frames on them for later, and takes frames back. */
#include "proto/context.h"

#include <stdlib.h>

struct channel *channel_of(struct proto *proto, struct peer *peer)
{
    struct channel *channel = peer->channel;

    if (channel || !(channel = calloc(1, sizeof *channel)))
        return channel;
    channel->peer = peer;
    channel->proto = proto;
    list_init(&channel->waiting);
    list_init(&channel->requests);
    list_init(&channel->pushes);
    list_init(&channel->fragments);
    list_init(&channel->timed_receives);
    list_init(&channel->in_timed_channels);
    channel_open_queues(channel);
    list_append(&proto->channels, &channel->in_channels);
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

/* Makes room for all the ranks, and for twice as many attached peers as `rank` needs. */
static bool grow_open_table(struct proto *proto, unsigned rank)
{
    unsigned ranks = (unsigned)proto->peers->size;
    unsigned capacity = rank < ranks ? ranks : rank + 1 + (rank - ranks);
    struct channel **open = calloc(capacity, sizeof(struct channel *));

    if (!open)
        return false;
    for (unsigned i = 0; i < proto->open_capacity; i++)
        open[i] = proto->open[i];
    free(proto->open);
    proto->open = open;
    proto->open_capacity = capacity;
    return true;
}

bool channel_start(struct channel *channel, struct path *path)
{
    struct proto *proto = channel->proto;
    unsigned rank = (unsigned)channel->peer->rank;

    if (rank >= proto->open_capacity && !grow_open_table(proto, rank))
        return false;
    proto->open[rank] = channel;
    channel->path = path;
    return true;
}

void channel_stop(struct channel *channel)
{
    if (channel->path)
        channel->proto->open[channel->peer->rank] = NULL;
    channel->path = NULL;
}

void channel_send_later(struct channel *channel, struct outgoing *outgoing)
{
    outgoing->frame.credit = credit_repay(&channel->credit);
    outgoing->begun = false;
    list_append(&channel->path->queue, &outgoing->link);
    path_activate(channel->path);
    path_defer_flush(channel->path);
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

void *channel_copy_payload(struct channel *channel, struct outgoing *outgoing)
{
    size_t length = outgoing->frame.length;
    void *copy = length ? malloc(length) : NULL;

    if (copy)
        outgoing->payload = memcpy(copy, outgoing->payload, length);
    else if (length)
        channel_out_of_memory(channel);
    return copy;
}

int channel_out_of_memory(struct channel *channel)
{
    int rc = fail(ENOMEM, "this rank ran out of memory");

    if (channel->path)
        path_break(channel->path, rc);
    return rc;
}
