/* Does the I/O for the rendezvous state machines, and times senders that may have stalled. */
#include "proto/rndv.h"

#include "proto/region.h"
#include "proto/transfer.h"

/* Longer than a sleeping sender usually takes to wake. */
#define STALL_AFTER (200 * MICROSECOND)

static void run_receiver(struct wu_request *request);

/* ---- Finishing alone ---- */

static bool finish_oldest_alone(struct channel *channel)
{
    struct path *path = channel->path;

    if (!path || list_empty(&channel->timed_receives))
        return false;
    struct wu_request *request =
        container_of(channel->timed_receives.next, struct wu_request, rndv.in_timed);
    struct rndv_receiver *receiver = &request->rndv.receiver;
    if (!rndv_receiver_can_finish_alone(receiver) || channel->incoming.request == request ||
        !path->transport->single_copy->take_over(path, receiver->serial))
        return false;
    rndv_receiver_finish_alone(receiver);
    run_receiver(request);
    return true;
}

static void on_stall_timer(struct timer *timer)
{
    struct proto *proto = container_of(timer, struct proto, stall_timer);

    list_each(node, &proto->timed_channels) {
        struct channel *channel = container_of(node, struct channel, in_timed_channels);
        while (!channel->data_came && finish_oldest_alone(channel))
            continue;
        channel->data_came = false;
    }
    if (!list_empty(&proto->timed_channels))
        timer_start(&proto->worker->poller, timer, STALL_AFTER, on_stall_timer);
}

static void start_stall_timer(struct wu_request *request)
{
    struct channel *channel = request->channel;
    struct proto *proto = request->proto;

    list_append(&channel->timed_receives, &request->rndv.in_timed);
    if (list_linked(&channel->in_timed_channels))
        return;
    list_append(&proto->timed_channels, &channel->in_timed_channels);
    /* A timer that runs already may fire too soon to judge this channel. */
    channel->data_came = timer_running(&proto->stall_timer);
    if (!channel->data_came)
        timer_start(&proto->worker->poller, &proto->stall_timer, STALL_AFTER, on_stall_timer);
}

/* ---- Request ids ---- */

static bool assign_id(struct wu_request *request)
{
    list_init(&request->rndv.in_timed);
    request->rndv.id = handles_add(&request->proto->request_ids, request);
    return request->rndv.id;
}

void rndv_stop_awaiting(struct wu_request *request)
{
    struct channel *channel = request->channel;

    handles_remove(&request->proto->request_ids, &request->rndv.id);
    if (!list_linked(&request->rndv.in_timed))
        return;
    list_remove(&request->rndv.in_timed);
    if (list_empty(&channel->timed_receives))
        list_remove(&channel->in_timed_channels);
    if (list_empty(&request->proto->timed_channels))
        timer_stop(&request->proto->stall_timer);
}

/* The peer has said all that it will. The request ends once its own frames have gone. */
static void finish(struct wu_request *request)
{
    if (request->rndv.id)
        rndv_stop_awaiting(request);
    request_release(request);
}

static struct wu_request *request_named(struct channel *channel, const struct frame *frame)
{
    struct wu_request *request = handles_find(&channel->proto->request_ids, frame->their_id);

    return request && request->channel == channel ? request : NULL;
}

/* ---- The sender ---- */

bool rndv_await_answer(struct wu_request *request)
{
    if (!assign_id(request)) {
        request_end(request, -ENOMEM);
        return false;
    }
    if (request->kind == REQUEST_GET)
        rndv_receiver_expect(&request->rndv.receiver, request->size, false);
    else
        rndv_sender_start(&request->rndv.sender, request->size, request->kind == REQUEST_PUT);
    request->holds++;
    return true;
}

void rndv_send(struct wu_request *request)
{
    /* A small message that found no credit brings its payload, in case a receive is posted. */
    bool is_small = request->size <= min_size(BUFFERED_MAX, request->channel->eager_max);

    if (!rndv_await_answer(request))
        return;
    request->first_frame.frame =
        (struct frame){.type = FRAME_RTS,
                       .length = is_small ? (uint32_t)request->size : 0,
                       .context = request->context_id,
                       .tag = (uint64_t)request->entry.tag,
                       .id = request->rndv.id,
                       .size = request->size,
                       .address = (uintptr_t)buffer_at(&request->buffer, 0)};
    request_send_first_frame(request);
}

static void finish_sender(struct wu_request *request)
{
    if (request->kind == REQUEST_SEND && request->size <= BUFFERED_MAX)
        credit_open_reserve(&request->channel->credit);
    finish(request);
}

int rndv_on_cts(struct channel *channel, const struct frame *frame)
{
    struct wu_request *request = request_named(channel, frame);
    struct rndv_part part = {.offset = frame->offset, .size = frame->size, .method = RNDV_BY_RDMA};

    if (frame->type == FRAME_CTS) {
        part.method = frame->address ? RNDV_BY_SINGLE_COPY : RNDV_BY_FRAMES;
        part.serial = frame->serial;
    }
    if (!request || !rndv_sender_on_cts(&request->rndv.sender, part))
        return junk("a request for bytes that were not offered");
    request->rndv.peer_id = frame->id;
    transfer_push(request, part, frame->address, frame->type == FRAME_CTS ? 0 : frame->rkey);
    if (!rndv_sender_awaits_frames(&request->rndv.sender))
        finish_sender(request);
    return 0;
}

int rndv_on_fin(struct channel *channel, const struct frame *frame)
{
    struct wu_request *request = request_named(channel, frame);
    bool refuses_get = request && request->kind == REQUEST_GET && frame->error;

    if (!request || !(refuses_get || rndv_sender_on_fin(&request->rndv.sender)))
        return junk("the end of a transfer that had not begun");
    if (frame->error && request->kind != REQUEST_SEND)
        request->error = -EACCES;
    transfer_withdraw(request);
    finish_sender(request);
    return 0;
}

/* ---- The receiver ---- */

void rndv_send_fin(struct channel *channel, uint32_t peer_id, int error, struct wu_request *holder)
{
    transfer_send_header(
        channel, (struct frame){.type = FRAME_FIN, .their_id = peer_id, .error = (uint64_t)-error},
        holder);
}

/* If the buffer can be registered, turns the CTS for all of it into a CTS_RDMA. */
static void ask_for_rdma(struct wu_request *request, struct frame *cts)
{
    struct path *path = request->channel->path;
    struct buffer *buffer = &request->buffer;
    unsigned rights = MEM_LOCAL_WRITE | MEM_REMOTE_WRITE;
    /* A region stays registered after a failure, so closing the path must stop the write. */
    struct mem_reg *reg =
        path->close_stops_writes
            ? region_find_registration(request->channel, buffer_at(buffer, 0), cts->size, rights)
            : NULL;

    if (!reg && !(reg = buffer_register(buffer, 0, cts->size, path, rights)))
        return;
    cts->type = FRAME_CTS_RDMA;
    cts->address = reg->address + (uint64_t)(buffer_at(buffer, 0) - reg->memory);
    cts->rkey = reg->key;
}

static bool send_cts(struct wu_request *request, struct rndv_part part)
{
    if (!request->rndv.id && !assign_id(request))
        return false;
    if (part.serial && !list_linked(&request->rndv.in_timed))
        start_stall_timer(request);
    struct frame cts = {.type = FRAME_CTS,
                        .serial = part.serial,
                        .id = request->rndv.id,
                        .their_id = request->rndv.peer_id,
                        .size = part.size,
                        .offset = part.offset};
    if (part.method == RNDV_BY_SINGLE_COPY)
        cts.address = (uintptr_t)buffer_at(&request->buffer, part.offset);
    else if (part.method == RNDV_BY_RDMA)
        ask_for_rdma(request, &cts);
    transfer_send_header(request->channel, cts, request);
    return true;
}

static bool read_part(struct wu_request *request, struct rndv_part part)
{
    struct path *path = request->channel->path;

    return path->transport->single_copy->read(path, buffer_at(&request->buffer, part.offset),
                                              request->rndv.peer_address + part.offset,
                                              part.size) == 0;
}

static void run_receiver(struct wu_request *request)
{
    struct rndv_receiver *receiver = &request->rndv.receiver;
    struct channel *channel = request->channel;

    for (struct rndv_part part;;) {
        switch (rndv_receiver_next(receiver, &part)) {
        case RNDV_WAIT:
            return;
        case RNDV_SEND_CTS:
            if (send_cts(request, part))
                break;
            channel_out_of_memory(channel); /* which will end the request */
            return;
        case RNDV_READ:
            rndv_receiver_on_read(receiver, &channel->rndv, read_part(request, part));
            break;
        case RNDV_SEND_FIN:
            rndv_send_fin(channel, request->rndv.peer_id, 0, request);
            break;
        case RNDV_FINISH:
            finish(request);
            return;
        }
    }
}

void rndv_receive(struct wu_request *request, uint32_t sender_id, uint64_t sender_address)
{
    struct channel *channel = request->channel;
    struct path *path = channel->path;
    size_t wanted = request->buffer.length;

    if (!path) {
        request_end(request, channel->peer->failure.code);
        return;
    }
    struct rndv_options options = {.can_read = path->can_read,
                                   .read_pays =
                                       path->can_read && channel_single_copy_pays(channel, wanted),
                                   .sender_can_write = path->peer_can_write,
                                   .rdma_pays = path->domain && request->kind == REQUEST_RECEIVE &&
                                                wanted > channel->eager_max,
                                   .is_put_target = request->kind == REQUEST_PUT_TARGET};
    request->rndv.peer_id = sender_id;
    request->rndv.peer_address = sender_address;
    rndv_receiver_start(&request->rndv.receiver, &channel->rndv, wanted, options);
    run_receiver(request);
}

void rndv_receive_attached(struct wu_request *request, const struct frame *frame)
{
    request->rndv.peer_id = frame->id;
    rndv_receiver_expect(&request->rndv.receiver, frame->length, frame->type == FRAME_RTS);
}

int rndv_on_data(struct channel *channel, const struct frame *frame)
{
    struct wu_request *request = request_named(channel, frame);
    size_t size = frame->type == FRAME_DATA ? frame->length : frame->size;

    if (rndv_pair_drops(&channel->rndv, frame->serial))
        return 0;
    channel->data_came = true;
    if (!request || request->rndv.sender.step != RNDV_NOT_SENDING ||
        !rndv_receiver_accepts(&request->rndv.receiver, frame->offset, size))
        return junk("bytes that were not asked for");
    channel->incoming.request = request;
    channel->incoming.length = size;
    if (frame->type == FRAME_DATA)
        buffer_set_sink(&request->buffer, frame->offset, size, channel_input(channel));
    return 0;
}

void rndv_payload_arrived(struct wu_request *request, size_t size)
{
    rndv_receiver_on_data(&request->rndv.receiver, size);
    run_receiver(request);
}
