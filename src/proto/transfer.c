/* Moves a payload after its envelope has matched. The end that receives takes what it can with a
 * direct read, and pulls the rest; the end that sends answers with a direct write, or with frames.
 * Where both can, each copies half at the same time. An RDMA device writes it all (direct.c). */
#include "proto/channel.h"

#include <stdlib.h>

enum { PAGE = 4096 };

/* A frame that belongs to no request's first step: an answer, or the next piece of a payload. */
struct parcel {
    struct outgoing out;
    struct channel *channel;
    struct wu_request *holder;
    size_t end; /* of the part that it is sending */
    void *copy; /* of a piece whose region has closed */
};

void transfer_init(struct proto *proto)
{
    proto->parcels.size = sizeof(struct parcel);
}

/* One piece at a time, so that other frames can go between them. */
static void send_piece(struct parcel *parcel, size_t offset)
{
    struct outgoing *out = &parcel->out;

    out->frame.offset = offset;
    out->frame.length = (uint32_t)min_size(parcel->end - offset, parcel->channel->max_transfer);
    out->payload = out->frame.length ? parcel->holder->buffer + offset : NULL;
    out->ends_one = offset + out->frame.length == parcel->end;
    channel_send_later(parcel->channel, out);
}

static void on_parcel_sent(struct outgoing *outgoing, int error)
{
    struct parcel *parcel = container_of(outgoing, struct parcel, out);
    struct wu_request *holder = parcel->holder;
    size_t next = outgoing->frame.offset + outgoing->frame.length;
    bool more = outgoing->frame.type == FRAME_DATA && next < parcel->end;

    if (more && !error && parcel->channel->path) {
        send_piece(parcel, next);
        return;
    }
    free(parcel->copy);
    if (outgoing->frame.type == FRAME_DATA && holder->parcel == parcel)
        holder->parcel = NULL;
    pool_put(&parcel->channel->proto->parcels, parcel);
    /* Otherwise the channel is about to end all its requests. */
    if (holder && !error && !more)
        request_release(holder);
}

/* NULL if the path has gone or is about to. The holder then waits for the channel to end it. */
static struct parcel *parcel_new(struct channel *channel, struct frame frame,
                                 struct wu_request *holder)
{
    struct parcel *parcel = channel->path ? pool_get(&channel->proto->parcels) : NULL;

    if (holder)
        holder->holds++;
    if (!parcel) {
        channel_out_of_memory(channel);
        return NULL;
    }
    *parcel = (struct parcel){
        .out = {.frame = frame, .sent = on_parcel_sent, .ends_one = frame.type == FRAME_FIN},
        .channel = channel,
        .holder = holder};
    return parcel;
}

void transfer_reply(struct channel *channel, struct frame frame, struct wu_request *holder)
{
    struct parcel *parcel = parcel_new(channel, frame, holder);

    if (parcel) {
        path_activate(channel->path);
        channel_send(channel, &parcel->out);
    }
}

static void push_frames(struct wu_request *request, uint32_t their_id, uint64_t pull, size_t offset,
                        size_t size)
{
    struct parcel *parcel =
        parcel_new(request->channel,
                   (struct frame){.type = FRAME_DATA, .their_id = their_id, .tag = pull}, request);

    if (!parcel)
        return;
    parcel->end = offset + size;
    request->parcel = parcel;
    send_piece(parcel, offset);
}

void transfer_push(struct wu_request *request, uint32_t their_id, uint64_t pull, size_t offset,
                   size_t size, uint64_t address)
{
    struct path *path = request->channel->path;
    struct frame wrote = {
        .type = FRAME_WRITTEN, .their_id = their_id, .tag = pull, .offset = offset, .size = size};

    if (address && path && path->writes &&
        path->transport->write(path, pull, address, request->buffer + offset, size) == 0)
        transfer_reply(request->channel, wrote, request);
    else
        push_frames(request, their_id, pull, offset, size);
}

/* Takes back what is left of a push, unless the path is in the middle of a piece. That releases a
 * hold. */
static bool withdraw_push(struct wu_request *request)
{
    struct parcel *parcel = request->parcel;

    if (!channel_withdraw(request->channel, &parcel->out))
        return false;
    parcel->end = 0;
    on_parcel_sent(&parcel->out, 0);
    return true;
}

void transfer_stop(struct wu_request *request)
{
    struct parcel *parcel = request->parcel;

    if (!parcel || !parcel->out.frame.length)
        return;
    request->error = -EACCES;
    if (withdraw_push(request))
        return;
    /* The path is in the middle of this piece, as it is of few at a time, and must finish it. */
    struct outgoing *out = &parcel->out;
    if (out->frame.offset + out->frame.length == parcel->end)
        request->error = 0;
    parcel->end = 0;
    parcel->copy = malloc(out->frame.length);
    if (parcel->copy)
        out->payload = memcpy(parcel->copy, out->payload, out->frame.length);
    else
        channel_out_of_memory(request->channel);
}

static void pull(struct wu_request *request, size_t offset, size_t size, bool direct)
{
    if (!request->id && !(request->id = handles_add(&request->proto->ids, request))) {
        request->holds++;
        channel_out_of_memory(request->channel);
        return;
    }
    request->holds += request->left == 0;
    request->left += size;
    struct frame frame = {.type = FRAME_CTS,
                          .id = request->id,
                          .their_id = request->their_id,
                          .tag = request->has_numbered_pull ? request->pull : 0,
                          .offset = offset,
                          .size = size,
                          .address = direct ? (uintptr_t)(request->buffer + offset) : 0};
    if (request->channel->path->domain && request->kind == REQUEST_RECEIVE &&
        size > request->channel->eager_max)
        direct_expose(request, &frame);
    transfer_reply(request->channel, frame, request);
}

/* How much of the message this rank should read at once, leaving the rest to its sender. */
static size_t own_share(const struct wu_request *request)
{
    struct path *path = request->channel->path;
    size_t wanted = request->capacity;

    if (path->reads && request->channel->pulls.sender_is_away)
        return wanted;
    if (!path->reads || !is_worth_direct(path, wanted))
        return 0;
    /* Nobody could wait out another rank's write to a region that is being closed. */
    return path->is_written && request->kind == REQUEST_RECEIVE ? round_up(wanted / 2, PAGE)
                                                                : wanted;
}

static void report_done(struct wu_request *request, size_t size)
{
    transfer_reply(request->channel,
                   (struct frame){.type = FRAME_FIN, .their_id = request->their_id, .size = size},
                   request);
}

void transfer_take(struct wu_request *request, uint32_t their_id, uint64_t address)
{
    struct path *path = request->channel->path;

    if (!path) {
        request_end(request, request->channel->peer->error);
        return;
    }
    size_t wanted = request->capacity, own = own_share(request);
    request->their_id = their_id;
    request->left = 0;
    if (own < wanted && path->reads && request->kind != REQUEST_ABSORB)
        takeover_watch(request, address);
    if (own < wanted)
        pull(request, own, wanted - own, own > 0);
    if (own && path->transport->read(path, request->buffer, address, own) < 0) {
        pull(request, 0, own, false);
        request->their_address = own = 0;
    }
    size_t spared = own + request->size - wanted;
    /* An empty message needs an answer too. A put or a numbered pull is answered once, at its end.
     */
    if ((spared || !request->size) && request->kind != REQUEST_ABSORB &&
        !request->has_numbered_pull)
        report_done(request, spared);
    request_release(request);
}

void transfer_arrived(struct wu_request *request, size_t size)
{
    request->left -= size;
    if (request->left)
        return;
    handles_remove(&request->proto->ids, &request->id);
    if (request->has_numbered_pull) {
        takeover_forget(request);
        report_done(request, 0);
    }
    request_release(request);
}

static struct wu_request *request_named(struct channel *channel, const struct frame *frame)
{
    struct wu_request *request = handles_find(&channel->proto->ids, frame->their_id);

    return request && request->channel == channel ? request : NULL;
}

static bool is_source(const struct wu_request *request)
{
    return request->kind == REQUEST_SEND || request->kind == REQUEST_PUT;
}

static void send_answered(struct wu_request *request, size_t size)
{
    if (request->size <= BUFFERED_MAX)
        credit_open_reserve(&request->channel->credit);
    transfer_arrived(request, size);
}

int transfer_on_pull(struct channel *channel, const struct frame *frame)
{
    struct wu_request *request = request_named(channel, frame);

    if (!request || !is_source(request) || !frame->size || frame->size > request->left ||
        !range_fits(frame->offset, frame->size, request->size))
        return junk("a request for bytes that were not offered");
    request->awaits_confirmation |=
        frame->type == FRAME_CTS && frame->tag && request->kind == REQUEST_SEND;
    if (frame->type == FRAME_CTS)
        transfer_push(request, frame->id, frame->tag, frame->offset, frame->size, frame->address);
    else if (!direct_push(request, frame))
        push_frames(request, frame->id, 0, frame->offset, frame->size);
    if (request->kind == REQUEST_SEND && !request->awaits_confirmation)
        send_answered(request, frame->size);
    else
        request->left -= frame->size;
    return 0;
}

int transfer_on_data(struct channel *channel, const struct frame *frame)
{
    struct wu_request *request = request_named(channel, frame);
    size_t size = frame->type == FRAME_DATA ? frame->length : frame->size;
    struct sink *sink = &channel->peer->path->sink;

    if (frame->tag && frame->tag < channel->pulls.first_live)
        return 0;
    channel->pulls.advanced = true;
    if (!request || is_source(request) || size > request->left ||
        !range_fits(frame->offset, size, request->capacity))
        return junk("bytes that were not asked for");
    channel->inflow.request = request;
    channel->inflow.length = size;
    if (frame->type == FRAME_DATA && request->buffer) {
        sink->at = request->buffer + frame->offset;
        sink->room = size;
    }
    return 0;
}

int transfer_on_done(struct channel *channel, const struct frame *frame)
{
    struct wu_request *request = request_named(channel, frame);

    if (!request || !(is_source(request) || (request->kind == REQUEST_GET && frame->offset)) ||
        (request->kind == REQUEST_SEND && frame->size > request->left))
        return junk("the end of a transfer that had not begun");
    if (request->awaits_confirmation && request->parcel)
        withdraw_push(request);
    if (request->kind == REQUEST_SEND) {
        send_answered(request, request->awaits_confirmation ? request->left : frame->size);
        return 0;
    }
    if (frame->offset)
        request->error = -EACCES;
    transfer_arrived(request, request->left);
    return 0;
}
