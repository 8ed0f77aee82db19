/* Cuts frames into packets. The first after a wait goes at once; those that follow it wait for the
 * next, and then share packets. */
#include "transport/rdma/packet.h"
#include "transport/thresholds.h"

#include <stdlib.h>

/* Small, so that a whole window fits the socket's buffer while the other rank computes. */
enum { TUNNEL_MAX = PACKET_HEADER_SIZE + FRAME_LONG_SIZE + PROMPT_MAX };

static inline void write_header(const struct packet_path *path, uint8_t *bytes)
{
    struct stamp stamp = ledger_next_stamp(&path->ledger);
    struct packet_header header = {.rank = htole32((uint32_t)path->hub->rank),
                                   .secret = htole32(path->their_secret),
                                   .number = htole32(stamp.number),
                                   .taken = htole16(stamp.taken),
                                   .news = stamp.news};

    memcpy(bytes, &header, sizeof header);
}

/* Moves frames into the packet while they fit. `done` is 1 for the header, plus the payload's. A
 * rider's is never 0 either, and ends in the 16 low bits of its packet's number. */
static size_t add_frames(struct packet_path *path, uint8_t *bytes, size_t size, size_t capacity,
                         struct list *riders)
{
    for (struct outgoing *outgoing; (outgoing = path_first(&path->path));) {
        if (!outgoing->done) {
            if (capacity - size < frame_header_size(outgoing->frame.type))
                break;
            size += frame_store(bytes + size, &outgoing->frame);
            outgoing->done = 1;
        }
        size_t left = outgoing->frame.length - (outgoing->done - 1);
        size_t part = min_size(left, capacity - size);
        if (part)
            copy_bytes(bytes + size, (const uint8_t *)outgoing->payload + outgoing->done - 1, part);
        outgoing->done += part;
        size += part;
        if (part < left)
            break;
        outgoing->done = (path->ledger.sent - 1) | 1U << 16;
        list_append(riders, list_pop(&path->path.queue));
    }
    return size;
}

static size_t fill(struct packet_path *path, uint8_t *bytes, size_t capacity, struct list *riders)
{
    write_header(path, bytes);
    ledger_sent(&path->ledger);
    return add_frames(path, bytes, PACKET_HEADER_SIZE, capacity, riders);
}

static void on_tunnelled(struct outgoing *outgoing, int error)
{
    struct tunnel *tunnel = container_of(outgoing, struct tunnel, out);
    struct packet_path *path = tunnel->path;

    if (path) {
        path->tunnel = NULL;
        engine_defer(&path->path);
    }
    riders_end(&tunnel->riders, error);
    free(tunnel);
}

void packets_drop_tunnel(struct packet_path *path)
{
    if (!path->tunnel)
        return;
    for (struct list *node; (node = list_pop(&path->tunnel->riders));)
        list_append(&path->path.queue, node);
    path->tunnel->path = NULL;
}

struct tunnel *tunnel_new(struct packet_path *path, size_t size)
{
    struct tunnel *tunnel = malloc(sizeof *tunnel + size);

    if (!tunnel) {
        packet_path_fail(path, fail_memory("a packet"));
        return NULL;
    }
    tunnel->out = (struct outgoing){.frame = {.type = FRAME_PACKET, .length = (uint32_t)size},
                                    .payload = tunnel->bytes,
                                    .sent = on_tunnelled};
    list_init(&tunnel->riders);
    return tunnel;
}

void tunnel_send(struct packet_path *path, struct tunnel *tunnel)
{
    struct path *link = &path->link->path;

    if (path->tunnel) {
        for (struct list *node; (node = list_pop(&path->tunnel->riders));)
            list_append(&tunnel->riders, node);
        path->tunnel->path = NULL;
    }
    path->tunnel = tunnel;
    tunnel->path = path;
    if (link->transport->send(link, &tunnel->out))
        on_tunnelled(&tunnel->out, 0);
}

static bool send_by_link(struct packet_path *path, bool with_frames)
{
    size_t capacity = with_frames ? TUNNEL_MAX : PACKET_HEADER_SIZE;

    /* Otherwise a send could end before an earlier one is on its way. */
    if (path->hub->repeats && with_frames)
        repeat_all(path);
    else if (!path->hub->repeats && !list_empty(&path->ready))
        return false;
    struct tunnel *tunnel = tunnel_new(path, capacity);
    if (!tunnel)
        return false;
    tunnel->out.frame.length = (uint32_t)fill(path, tunnel->bytes, capacity, &tunnel->riders);
    tunnel->out.ends_one = with_frames;
    tunnel_send(path, tunnel);
    return true;
}

void packets_send_receipt(struct packet_path *path)
{
    uint8_t bytes[PACKET_HEADER_SIZE];

    write_header(path, bytes);
    stream_post(path->link, (struct frame){.type = FRAME_PACKET}, reader_on(bytes, sizeof bytes),
                -1);
}

static bool ends_one(const struct list *riders)
{
    list_each(node, riders)
        if (container_of(node, struct outgoing, link)->ends_one)
            return true;
    return false;
}

static bool make_packet(struct packet_path *path)
{
    bool has_frames = !list_empty(&path->path.queue);
    enum route route = has_frames ? ledger_route_data(&path->ledger) : ROUTE_NONE;

    if (route == ROUTE_NONE) {
        has_frames = false;
        route = ledger_route_stamp(&path->ledger);
    }
    if (route == ROUTE_NONE || path->tunnel || path->stopped)
        return false;
    if (route == ROUTE_LINK || path->repeats.stalled ||
        (path->hub->repeats && list_empty(&path->hub->free_works)))
        return send_by_link(path, has_frames);
    struct work *work = work_new(path, WORK_SEND);
    if (!work)
        return false;
    work->size = fill(path, work->buffer, has_frames ? path->hub->packet_size : PACKET_HEADER_SIZE,
                      &work->riders);
    if (path->hub->repeats)
        repeat_keep(path, work->buffer, work->size, ends_one(&work->riders));
    return true;
}

void packet_flush(struct path *base)
{
    struct packet_path *path = packet_path_of(base);

    if (path->pushing || path->stopped || base->error)
        return;
    if (may_have_gone(path)) {
        base->engine->urgent = true;
        engine_heat(base);
        packet_path_starve(path);
        return;
    }
    path->pushing = true;
    path->batched = 0;
    while (base->events && !path->draining && make_packet(path))
        continue;
    while ((path->wants_probe || !list_empty(&path->accesses)) && accesses_start_part(path))
        continue;
    if (!list_empty(&path->ready)) {
        path->hub->carrier->post(path);
        if (!list_empty(&path->ready) || !list_empty(&base->queue) || ledger_owes(&path->ledger))
            packet_path_starve(path);
    }
    path->pushing = false;
}

bool packet_send(struct path *base, struct outgoing *outgoing)
{
    struct packet_path *path = packet_path_of(base);
    bool follows = list_linked(&base->dirty);

    list_append(&base->queue, &outgoing->link);
    path->batched += FRAME_SHORT_SIZE + outgoing->frame.length;
    if (!base->engine->passing && (!follows || path->batched >= 4 * path->hub->packet_size))
        packet_flush(base);
    engine_defer(base);
    return false;
}

bool packet_inject(struct path *base, struct envelope envelope, const void *payload)
{
    struct packet_path *path = packet_path_of(base);
    size_t size = PACKET_HEADER_SIZE + FRAME_SHORT_SIZE + envelope_length(envelope);
    uint8_t bytes[PACKET_INJECT_MAX];

    if (size > path->hub->inject_max || list_linked(&base->dirty) || !list_empty(&base->queue) ||
        !list_empty(&path->ready) || path->tunnel || path->stopped || path->draining ||
        ledger_route_data(&path->ledger) != ROUTE_DEVICE || may_have_gone(path))
        return false;
    write_header(path, bytes);
    envelope_store(bytes + PACKET_HEADER_SIZE, envelope);
    copy_bytes(bytes + PACKET_HEADER_SIZE + FRAME_SHORT_SIZE, payload, envelope_length(envelope));
    if (!path->hub->carrier->inject(path, bytes, size))
        return false;
    ledger_sent(&path->ledger);
    if (path->hub->repeats)
        repeat_keep(path, bytes, size, true);
    engine_defer(base); /* so that the rest of a burst is batched */
    return true;
}
