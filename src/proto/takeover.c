/* Lets a receiver finish a rendezvous alone, on a path where it can read its sender's memory.
 *
 * A large message moves fastest when both ranks copy, so the receiver first asks for the sender's
 * help with a FRAME_CTS. But the sender may be computing, outside any call. If no answer comes for
 * a moment, the receiver reads the rest itself. Two rules make that safe:
 *
 * - The pull has a number, which its answers repeat. The receiver drops the answers to a pull that
 *   it has taken over, and the transport refuses the writes for it.
 * - The send ends only at the receiver's FRAME_FIN, so its buffer stays valid for the read. */
#include "proto/channel.h"

/* Longer than a sleeping sender usually takes to wake. */
#define STALL_AFTER (200 * MICROSECOND)

/* Reads what is missing, which is the end of the message. Returns whether the receive has it all.
 */
static bool take_over(struct wu_request *request)
{
    struct channel *channel = request->channel;
    struct path *path = channel->path;
    size_t offset = request->capacity - request->left;

    if (!path || !request->their_address || channel->inflow.request == request ||
        !path->transport->take_over(path, request->pull))
        return false;
    if (path->transport->read(path, request->buffer + offset, request->their_address + offset,
                              request->left) < 0) {
        request->their_address = 0;
        return false;
    }
    channel->pulls.first_live = request->pull + 1;
    channel->pulls.sender_is_away = true;
    transfer_arrived(request, request->left);
    return true;
}

static bool take_over_oldest(struct channel *channel)
{
    struct list *pulls = &channel->pulls.requests;

    return !list_empty(pulls) && take_over(container_of(pulls->next, struct wu_request, in_pulls));
}

static void look_for_stalls(struct timer *timer)
{
    struct proto *proto = container_of(timer, struct proto, stall_timer);

    list_each(node, &proto->pulling) {
        struct channel *channel = container_of(node, struct channel, pulls.link);
        while (!channel->pulls.advanced && take_over_oldest(channel))
            continue;
        channel->pulls.advanced = false;
    }
    if (!list_empty(&proto->pulling))
        timer_start(&proto->worker->poller, timer, STALL_AFTER, look_for_stalls);
}

void takeover_watch(struct wu_request *request, uint64_t their_address)
{
    struct channel *channel = request->channel;
    struct proto *proto = request->proto;

    request->has_numbered_pull = true;
    request->pull = ++channel->pulls.count;
    request->their_address = their_address;
    list_append(&channel->pulls.requests, &request->in_pulls);
    if (list_linked(&channel->pulls.link))
        return;
    list_append(&proto->pulling, &channel->pulls.link);
    /* A timer that runs already may fire too soon to judge this channel. */
    channel->pulls.advanced = timer_running(&proto->stall_timer);
    if (!channel->pulls.advanced)
        timer_start(&proto->worker->poller, &proto->stall_timer, STALL_AFTER, look_for_stalls);
}

void takeover_forget(struct wu_request *request)
{
    struct channel *channel = request->channel;

    request->has_numbered_pull = false;
    list_remove(&request->in_pulls);
    if (list_empty(&channel->pulls.requests))
        list_remove(&channel->pulls.link);
    if (list_empty(&request->proto->pulling))
        timer_stop(&request->proto->stall_timer);
}
