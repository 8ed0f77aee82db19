/* Sends answers, and moves payloads as fragments, with a single copy, or by RDMA. */
#include "proto/transfer.h"

#include "proto/region.h"

#include <stdlib.h>

/* A frame that is no request's first: a header alone, or each DATA of a payload in turn. */
struct fragment {
    struct outgoing out;
    struct channel *channel;
    struct wu_request *holder;
    size_t end; /* of the part that it is sending */
    void *copy; /* of its payload, once the region that held that has closed */
};

/* An RDMA write or read of a request's buffer. */
struct device_transfer {
    struct rma_transfer rma;
    struct wu_request *request;
    size_t offset;
};

void transfer_init(struct proto *proto)
{
    proto->fragments.size = sizeof(struct fragment);
    proto->device_transfers.size = sizeof(struct device_transfer);
}

/* ---- Frames ---- */

/* One fragment at a time, so that other frames can go between them. */
static void send_data(struct fragment *fragment, size_t offset)
{
    struct outgoing *out = &fragment->out;

    out->frame.offset = offset;
    out->frame.length = (uint32_t)min_size(fragment->end - offset, fragment->channel->max_transfer);
    out->payload = buffer_at(&fragment->holder->buffer, offset);
    out->ends_request = offset + out->frame.length == fragment->end;
    channel_send_later(fragment->channel, out);
}

static void on_fragment_sent(struct outgoing *outgoing, int error)
{
    struct fragment *fragment = container_of(outgoing, struct fragment, out);
    struct wu_request *holder = fragment->holder;
    size_t next = outgoing->frame.offset + outgoing->frame.length;
    bool has_more = outgoing->frame.type == FRAME_DATA && next < fragment->end;

    if (has_more && !error && fragment->channel->path) {
        send_data(fragment, next);
        return;
    }
    free(fragment->copy);
    if (outgoing->frame.type == FRAME_DATA && holder->fragment == fragment)
        holder->fragment = NULL;
    pool_put(&fragment->channel->proto->fragments, fragment);
    if (holder && !error && !has_more) /* otherwise the channel is about to end all its requests */
        request_release(holder);
}

/* NULL if the path has gone or is about to. The holder then waits for the channel to end it. */
static struct fragment *fragment_new(struct channel *channel, struct frame frame,
                                     struct wu_request *holder)
{
    if (holder)
        holder->holds++;
    if (!channel->path)
        return NULL;
    struct fragment *fragment = pool_get(&channel->proto->fragments);
    if (!fragment) {
        channel_out_of_memory(channel);
        return NULL;
    }
    *fragment = (struct fragment){
        .out = {.frame = frame, .sent = on_fragment_sent, .ends_request = frame.type == FRAME_FIN},
        .channel = channel,
        .holder = holder};
    return fragment;
}

void transfer_send_header(struct channel *channel, struct frame frame, struct wu_request *holder)
{
    struct fragment *fragment = fragment_new(channel, frame, holder);

    if (fragment) {
        path_activate(channel->path);
        channel_send(channel, &fragment->out);
    }
}

static void push_frames(struct wu_request *request, struct rndv_part part)
{
    struct frame data = {
        .type = FRAME_DATA, .serial = part.serial, .their_id = request->rndv.peer_id};
    struct fragment *fragment = fragment_new(request->channel, data, request);

    if (!fragment)
        return;
    fragment->end = part.offset + part.size;
    request->fragment = fragment;
    send_data(fragment, part.offset);
}

bool transfer_withdraw(struct wu_request *request)
{
    struct fragment *fragment = request->fragment;

    if (!fragment || !channel_withdraw(request->channel, &fragment->out))
        return false;
    fragment->end = 0;
    on_fragment_sent(&fragment->out, 0);
    return true;
}

void transfer_stop(struct wu_request *request)
{
    struct fragment *fragment = request->fragment;

    if (!fragment || !fragment->out.frame.length)
        return;
    request->error = -EACCES;
    if (transfer_withdraw(request))
        return;
    /* The path must finish the fragment that it has begun, so that is copied. Few are ever begun at
     * once. If it is the last one, the get succeeds after all. */
    struct outgoing *out = &fragment->out;
    if (out->frame.offset + out->frame.length == fragment->end)
        request->error = 0;
    fragment->end = 0;
    fragment->copy = malloc(out->frame.length);
    if (fragment->copy)
        out->payload = memcpy(fragment->copy, out->payload, out->frame.length);
    else
        channel_out_of_memory(request->channel);
}

/* ---- Writes ---- */

static void send_written(struct wu_request *request, struct rndv_part part)
{
    transfer_send_header(request->channel,
                         (struct frame){.type = FRAME_WRITTEN,
                                        .serial = part.serial,
                                        .their_id = request->rndv.peer_id,
                                        .size = part.size,
                                        .offset = part.offset},
                         request);
}

static void on_rdma_done(struct rma_transfer *rma, int error)
{
    struct device_transfer *transfer = container_of(rma, struct device_transfer, rma);
    struct wu_request *request = transfer->request;

    buffer_deregister(&request->buffer);
    if (!error && request->kind == REQUEST_SEND) /* the target of a put or get takes no part */
        send_written(request, (struct rndv_part){.offset = transfer->offset, .size = rma->size});
    pool_put(&request->proto->device_transfers, transfer);
    if (!error) /* otherwise the channel is about to end all its requests */
        request_release(request);
}

/* A buffer outside any region is registered for this one transfer, so nothing has to watch malloc
 * or mmap, as a registration cache would. */
bool transfer_by_rdma(struct wu_request *request, size_t offset, size_t size, uint64_t address,
                      uint64_t rkey)
{
    struct channel *channel = request->channel;
    struct path *path = channel->path;
    uint8_t *memory = buffer_at(&request->buffer, offset);
    unsigned rights = request->kind == REQUEST_GET ? MEM_LOCAL_WRITE : 0;
    struct mem_reg *reg = region_find_registration(channel, memory, size, rights);

    if (!reg && size > path->unregistered_max &&
        !(reg = buffer_register(&request->buffer, offset, size, path, rights)))
        return false;
    struct device_transfer *transfer = pool_get(&request->proto->device_transfers);
    if (!transfer)
        return false;
    *transfer = (struct device_transfer){.rma = {.is_write = request->kind != REQUEST_GET,
                                                 .buffer = memory,
                                                 .size = size,
                                                 .piece = channel->max_transfer,
                                                 .reg = reg,
                                                 .address = address,
                                                 .key = rkey,
                                                 .done = on_rdma_done},
                                         .request = request,
                                         .offset = offset};
    request->holds++;
    worker_note_traffic(path->worker);
    path->transport->rma->start(path, &transfer->rma);
    return true;
}

void transfer_push(struct wu_request *request, struct rndv_part part, uint64_t address,
                   uint64_t rkey)
{
    struct path *path = request->channel->path;

    if (part.method == RNDV_BY_RDMA && path && path->domain &&
        transfer_by_rdma(request, part.offset, part.size, address, rkey))
        return;
    if (part.method == RNDV_BY_SINGLE_COPY && path && path->can_read &&
        path->transport->single_copy->write(
            path, part.serial, address, buffer_at(&request->buffer, part.offset), part.size) == 0)
        send_written(request, part);
    else
        push_frames(request, part);
}
