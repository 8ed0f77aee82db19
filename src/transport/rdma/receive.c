/* Puts packets from the device and the control link in order, and delivers their frames. */
#include "transport/rdma/packet.h"

#include <stdlib.h>

enum { EARLY_MAX = 4 * RX_CREDIT_PACKETS };

/* A copy of a packet that overtook another, or that came before the path was confirmed. */
struct early_packet {
    struct list link;
    uint32_t number;
    size_t size;
    uint8_t bytes[];
};

static inline int deliver_frame(struct path *base, struct reader *input)
{
    struct frame frame;

    if (!base->sink.left) {
        if (UNLIKELY(input->left < frame_header_size(input->at[0]) ||
                     input->at[0] >= FRAME_FIRST_CONTROL))
            return fail(EPROTO, "it sent junk (a malformed packet)");
        get_part(input, frame_load(&frame, input->at));
        if (LIKELY(frame.length <= input->left))
            return base->events->whole(base->owner, &frame, get_part(input, frame.length).at);
        int rc = path_begin(base, &frame);
        if (rc < 0)
            return rc;
    }
    struct reader part = get_part(input, min_size(input->left, base->sink.left));
    sink_fill(&base->sink, part.at, part.left);
    return base->sink.left ? 0 : base->events->end(base->owner);
}

static inline void deliver(struct rdma_path *path, const uint8_t *bytes, size_t size)
{
    struct packet_header header = packet_header_of(bytes);
    struct reader input = reader_on(bytes + PACKET_HEADER_SIZE, size - PACKET_HEADER_SIZE);
    struct path *base = &path->path;
    enum rx_credit granted = path->flow.granted;
    int rc = 0;

    if (!flow_receive(&path->flow,
                      (struct flow_header){header.number, header.received, header.flags}))
        rc = fail(EPROTO, "it sent junk (a packet that breaks the flow control)");
    path->iface->free_credits += granted != path->flow.granted;
    while (rc >= 0 && input.left && !base->failure.code)
        rc = deliver_frame(base, &input);
    if (UNLIKELY(rc < 0))
        path_break(base, rc);
    if (!list_empty(&base->queue) || flow_owes_ack(&path->flow))
        path_defer_flush(base);
}

bool packets_deliver_early(struct rdma_path *path)
{
    int before = path->early_count;

    while (!list_empty(&path->early)) {
        struct early_packet *early = container_of(path->early.next, struct early_packet, link);
        if (!packet_is_deliverable(path, early->number))
            break;
        list_pop(&path->early);
        path->early_count--;
        deliver(path, early->bytes, early->size);
        free(early);
    }
    return path->early_count < before;
}

void packets_drop_early(struct rdma_path *path)
{
    for (struct list *node; (node = list_pop(&path->early));)
        free(container_of(node, struct early_packet, link));
}

static uint32_t distance(const struct rdma_path *path, uint32_t number)
{
    return number - path->flow.received;
}

static bool is_duplicate(const struct rdma_path *path, uint32_t number)
{
    list_each(node, &path->early)
        if (container_of(node, struct early_packet, link)->number == number)
            return true;
    return distance(path, number) > INT32_MAX;
}

static int keep_early(struct rdma_path *path, uint32_t number, const uint8_t *bytes, size_t size)
{
    struct list *next = &path->early;

    if (is_duplicate(path, number))
        return 0;
    if (distance(path, number) >= EARLY_MAX || path->early_count == EARLY_MAX)
        return fail(EPROTO, "it sent junk (a packet outside its window)");
    struct early_packet *early = malloc(sizeof *early + size);
    if (!early)
        return fail_memory("a packet");
    *early = (struct early_packet){.number = number, .size = size};
    memcpy(early->bytes, bytes, size);
    while (next->prev != &path->early &&
           distance(path, container_of(next->prev, struct early_packet, link)->number) >
               distance(path, number))
        next = next->prev;
    list_append(next, &early->link);
    path->early_count++;
    return 0;
}

static inline void receive(struct rdma_path *path, const uint8_t *bytes, size_t size)
{
    uint32_t number = packet_header_of(bytes).number;
    int rc;

    path_activate(&path->path);
    if (LIKELY(packet_is_deliverable(path, number)))
        deliver(path, bytes, size);
    else if (!path->path.failure.code && (rc = keep_early(path, number, bytes, size)) < 0)
        path_break(&path->path, rc);
    if (UNLIKELY(path->early_count))
        packets_deliver_early(path);
}

void rdma_iface_receive(struct rdma_iface *iface, const uint8_t *bytes, size_t size)
{
    if (UNLIKELY(size < PACKET_HEADER_SIZE))
        return;
    struct packet_header header = packet_header_of(bytes);
    struct rdma_path *path = handles_find(&iface->by_handle, header.handle);

    /* Otherwise it is a stranger's, or was on its way when the path closed. */
    if (LIKELY(path && path->token == header.token))
        receive(path, bytes, size);
}

void rdma_path_control(struct path *base, const struct frame *frame, struct reader payload, int fd)
{
    struct rdma_path *path = rdma_path_of(base);

    (void)fd;
    if (frame->type == FRAME_WAKE) /* only a test of the link: see failover.c */
        return;
    if (frame->type == FRAME_PACKET && !payload.left) {
        rma_confirm(path, (uint32_t)frame->size);
        if (path->iface)
            resend_confirm(path, (uint16_t)frame->size);
        return;
    }
    if (frame->type != FRAME_PACKET || !path->iface || payload.left < PACKET_HEADER_SIZE) {
        path_break(base, fail(EPROTO, "it sent junk on the control link"));
        return;
    }
    if (payload.left > PACKET_HEADER_SIZE)
        rdma_path_offer_credit(path);
    else if (path->iface->needs_resend) /* at once, since an earlier packet may never come */
        resend_confirm(path, packet_header_of(payload.at).received);
    receive(path, payload.at, payload.left);
}
