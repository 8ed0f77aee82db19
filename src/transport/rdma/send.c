/* Cuts frames into packets. The first send after a wait goes at once. Those that follow it are held
 * until the next wait, or until they fill four packets, so that they can share packets. */
#include "transport/rdma/packet.h"

#include <stdlib.h>

/* Small, so that a whole window fits the socket's buffer while the other rank computes. */
enum { TUNNEL_MAX = PACKET_HEADER_SIZE + FRAME_LONG_SIZE + BUFFERED_MAX };

/* So many packets are copied before the device starts on them, if the interface `pipelines`. */
enum { POST_EVERY = 4 };

static inline void write_header(const struct rdma_path *path, uint8_t *bytes)
{
    struct flow_header flow = flow_next_header(&path->flow);
    struct packet_header header = {.handle = htole32(path->their_handle),
                                   .token = htole32(path->their_token),
                                   .number = htole32(flow.number),
                                   .received = htole16(flow.received),
                                   .flags = flow.flags};

    memcpy(bytes, &header, sizeof header);
}

/* Moves frames into the packet while they fit. Those that end in it join `frames`. */
static size_t add_frames(struct rdma_path *path, uint8_t *bytes, size_t size, size_t capacity,
                         struct list *frames)
{
    for (struct outgoing *outgoing; (outgoing = path_first(&path->path));) {
        if (!outgoing->begun) {
            if (capacity - size < frame_header_size(outgoing->frame.type))
                break;
            size += frame_store(bytes + size, &outgoing->frame);
            outgoing->begun = true;
        }
        size_t left = outgoing->frame.length - path->path.first_taken;
        size_t part = min_size(left, capacity - size);
        if (part)
            copy_bytes(bytes + size, (const uint8_t *)outgoing->payload + path->path.first_taken,
                       part);
        path->path.first_taken += part;
        size += part;
        if (part < left)
            break;
        path->path.first_taken = 0;
        outgoing->last_packet = (uint16_t)(path->flow.sent - 1);
        list_append(frames, list_pop(&path->path.queue));
    }
    return size;
}

static size_t fill_packet(struct rdma_path *path, uint8_t *bytes, size_t capacity,
                          struct list *frames)
{
    write_header(path, bytes);
    flow_sent(&path->flow);
    return add_frames(path, bytes, PACKET_HEADER_SIZE, capacity, frames);
}

static void on_tunnelled(struct outgoing *outgoing, int error)
{
    struct tunnel_packet *tunnel = container_of(outgoing, struct tunnel_packet, out);
    struct rdma_path *path = tunnel->path;

    if (path) {
        path->tunnel = NULL;
        path_defer_flush(&path->path);
    }
    end_sends(&tunnel->frames, error);
    free(tunnel);
}

struct tunnel_packet *tunnel_new(struct rdma_path *path, size_t size)
{
    struct tunnel_packet *tunnel = malloc(sizeof *tunnel + size);

    if (!tunnel) {
        rdma_path_break(path, fail_memory("a packet"));
        return NULL;
    }
    tunnel->out = (struct outgoing){.frame = {.type = FRAME_PACKET, .length = (uint32_t)size},
                                    .payload = tunnel->bytes,
                                    .sent = on_tunnelled};
    list_init(&tunnel->frames);
    return tunnel;
}

void tunnel_send(struct rdma_path *path, struct tunnel_packet *tunnel)
{
    if (path->tunnel) {
        list_move_all(&tunnel->frames, &path->tunnel->frames);
        path->tunnel->path = NULL;
    }
    path->tunnel = tunnel;
    tunnel->path = path;
    control_link_send(path->path.link, &tunnel->out);
}

static bool send_by_link(struct rdma_path *path, bool with_frames)
{
    size_t most = path_is_on_link(&path->path) ? CONTROL_PAYLOAD_MAX : TUNNEL_MAX;
    size_t capacity = with_frames ? most : PACKET_HEADER_SIZE;

    /* Otherwise a send could end before an earlier one is on its way. */
    if (path->iface->needs_resend && with_frames)
        resend_all(path);
    else if (!path->iface->needs_resend && !list_empty(&path->ready))
        return false;
    struct tunnel_packet *tunnel = tunnel_new(path, capacity);
    if (!tunnel)
        return false;
    tunnel->out.frame.length =
        (uint32_t)fill_packet(path, tunnel->bytes, capacity, &tunnel->frames);
    tunnel->out.ends_request = with_frames;
    tunnel_send(path, tunnel);
    return true;
}

void packets_send_final_ack(struct rdma_path *path)
{
    uint8_t bytes[PACKET_HEADER_SIZE];

    write_header(path, bytes);
    control_link_post(path->path.link, (struct frame){.type = FRAME_PACKET},
                      reader_on(bytes, sizeof bytes), -1);
}

static bool ends_request(const struct list *frames)
{
    list_each(node, frames)
        if (container_of(node, struct outgoing, link)->ends_request)
            return true;
    return false;
}

static bool make_packet(struct rdma_path *path)
{
    bool has_frames = !list_empty(&path->path.queue);
    enum packet_route route = has_frames ? flow_route_data(&path->flow) : ROUTE_NONE;

    if (route == ROUTE_NONE) {
        has_frames = false;
        route = flow_route_ack(&path->flow);
    }
    if (route == ROUTE_NONE || path->tunnel || path->stopped)
        return false;
    if (route == ROUTE_LINK || (!has_frames && path->iface->acks_by_link) || path->resend.stalled ||
        path_is_on_link(&path->path) ||
        (path->iface->needs_resend && list_empty(&path->iface->free_ops)))
        return send_by_link(path, has_frames);
    struct rdma_op *op = rdma_op_new(path, OP_SEND);
    if (!op)
        return false;
    op->size = fill_packet(path, op->buffer,
                           has_frames ? path->iface->packet_size : PACKET_HEADER_SIZE, &op->frames);
    if (resend_keeps_copies(path))
        resend_keep(path, op->buffer, op->size, ends_request(&op->frames));
    return true;
}

static void post_ready(struct rdma_path *path)
{
    if (list_empty(&path->ready))
        return;
    if (UNLIKELY(path->iface->is_soft_iwarp))
        soft_iwarp_post(path);
    else
        path->iface->provider->post(path);
    if (!list_empty(&path->ready) || !list_empty(&path->path.queue) || flow_owes_ack(&path->flow))
        rdma_path_block(path);
}

static NEVER_INLINE void flush_work(struct rdma_path *path)
{
    struct path *base = &path->path;

    if (path->flushing || path->stopped || base->failure.code)
        return;
    if (peer_may_have_left(path)) {
        worker_poll_soon(base->worker);
        path_activate(base);
        rdma_path_block(path);
        return;
    }
    path->flushing = true;
    path->batched = 0;
    for (int made = 1; base->events && !path->draining && make_packet(path); made++)
        if (made % POST_EVERY == 0 && path->iface->pipelines)
            post_ready(path);
    for (bool goes_on = true; goes_on; goes_on &= list_empty(&path->ready) && !path->stopped) {
        goes_on = rma_start_parts(path);
        post_ready(path);
    }
    path->flushing = false;
}

void rdma_path_flush(struct poll_source *source)
{
    struct rdma_path *path = rdma_path_of(path_of(source));

    if (!list_empty(&path->path.queue) || flow_owes_ack(&path->flow) || !list_empty(&path->ready) ||
        !list_empty(&path->rma_waiting) || path->wants_probe)
        flush_work(path);
    if (UNLIKELY(path->spent))
        rma_release_spent(path);
}

bool rdma_path_send(struct path *base, struct outgoing *outgoing)
{
    struct rdma_path *path = rdma_path_of(base);
    bool follows = source_is_deferred(&base->source);

    list_append(&base->queue, &outgoing->link);
    path->batched += FRAME_SHORT_SIZE + outgoing->frame.length;
    if (!worker_in_callback(base->worker) &&
        (!follows || path->batched >= 4 * path->iface->packet_size))
        rdma_path_flush(&base->source);
    path_defer_flush(base);
    return false;
}

/* Whether a packet that is made now would be the next on the device, with no frame cut short.
 * The caller must also ask peer_may_have_left. */
static ALWAYS_INLINE bool can_send_directly(const struct rdma_path *path)
{
    return list_empty(&path->path.queue) && !path->tunnel && !path->stopped && !path->draining &&
           flow_route_data(&path->flow) == ROUTE_DEVICE;
}

static ALWAYS_INLINE bool can_inject(const struct rdma_path *path, size_t size)
{
    return size <= path->inject_max && list_empty(&path->ready) && can_send_directly(path);
}

static bool inject_and_keep(struct rdma_path *path, const uint8_t *bytes, size_t size)
{
    if (!path->iface->provider->inject(path, bytes, size))
        return false;
    flow_sent(&path->flow);
    if (resend_keeps_copies(path))
        resend_keep(path, bytes, size, true);
    return true;
}

static ALWAYS_INLINE void write_message(const struct rdma_path *path, uint8_t *bytes,
                                        struct envelope envelope, const void *payload)
{
    write_header(path, bytes);
    envelope_store(bytes + PACKET_HEADER_SIZE, envelope);
    copy_bytes(bytes + PACKET_HEADER_SIZE + FRAME_SHORT_SIZE, payload, envelope_length(envelope));
}

static NEVER_INLINE bool inject_slowly(struct rdma_path *path, struct envelope envelope,
                                       const void *payload)
{
    size_t size = PACKET_HEADER_SIZE + FRAME_SHORT_SIZE + envelope_length(envelope);
    uint8_t bytes[PACKET_INJECT_MAX];

    write_message(path, bytes, envelope, payload);
    if (!inject_and_keep(path, bytes, size))
        return false;
    resend_expect_small(path);
    return true;
}

/* Where the next small packet is made: in the place where its copy is to stay, if it needs one.
 * NULL leaves it to inject_slowly. */
static ALWAYS_INLINE struct small_copy *place_for_small(struct rdma_path *path)
{
    if (path->resend.small)
        return &path->resend.small[path->flow.sent % SMALL_COPIES];
    return resend_keeps_copies(path) ? NULL : &path->iface->unkept;
}

/* The poller has run a moment ago, so only the link is left to ask of peer_may_have_left. */
static ALWAYS_INLINE bool inject(struct rdma_path *path, struct envelope envelope,
                                 const void *payload)
{
    uint32_t size = PACKET_HEADER_SIZE + FRAME_SHORT_SIZE + (uint32_t)envelope_length(envelope);

    if (UNLIKELY(!can_inject(path, size) || (path->is_shared && path->path.link->failure.code)))
        return false;
    struct small_copy *copy = place_for_small(path);
    if (UNLIKELY(!copy || size > SMALL_COPY_MAX))
        return inject_slowly(path, envelope, payload);
    copy->number = path->flow.sent;
    copy->size = size;
    write_message(path, copy->bytes, envelope, payload);
    if (UNLIKELY(!path->iface->provider->inject(path, copy->bytes, copy->size))) {
        copy->size = 0;
        return false;
    }
    flow_sent(&path->flow);
    return true;
}

static NEVER_INLINE bool inject_larger(struct rdma_path *path, struct envelope envelope,
                                       const void *payload)
{
    return inject(path, envelope, payload);
}

/* A tiny payload is copied without a call, so that case saves fewer registers. */
bool rdma_path_inject_now(struct path *base, struct envelope envelope, const void *payload)
{
    return LIKELY(envelope_length(envelope) <= TINY_MAX)
               ? inject(rdma_path_of(base), envelope, payload)
               : inject_larger(rdma_path_of(base), envelope, payload);
}

bool rdma_path_inject(struct path *base, struct envelope envelope, const void *payload)
{
    if (source_is_deferred(&base->source) || peer_may_have_left(rdma_path_of(base)) ||
        !rdma_path_inject_now(base, envelope, payload))
        return false;
    path_defer_flush(base); /* so that the rest of a burst is batched */
    return true;
}

static void write_bare_frame(const struct rdma_path *path, uint8_t bytes[REPORT_SIZE],
                             const struct frame *frame)
{
    write_header(path, bytes);
    frame_store(bytes + PACKET_HEADER_SIZE, frame);
}

bool rdma_path_send_now(struct path *base, const struct frame *frame)
{
    struct rdma_path *path = rdma_path_of(base);
    uint8_t bytes[REPORT_SIZE];

    if (base->failure.code || !can_inject(path, sizeof bytes) || peer_may_have_left(path))
        return false;
    write_bare_frame(path, bytes, frame);
    return inject_and_keep(path, bytes, sizeof bytes);
}

void packets_add_report(struct rdma_path *path, struct rdma_op *write)
{
    struct rma_transfer *transfer = write->transfer;

    if (!path->iface->sends_reports || !can_send_directly(path) || peer_may_have_left(path) ||
        path_is_on_link(&path->path))
        return;
    write_bare_frame(path, write->report, transfer->report);
    write->has_report = transfer->is_reported = true;
    transfer->report_number = path->flow.sent;
    flow_sent(&path->flow);
    if (resend_keeps_copies(path))
        resend_keep(path, write->report, REPORT_SIZE, true);
}
