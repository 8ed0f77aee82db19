/* Takes packets in order, from the device and from the control link, and hands their frames up. */
#include "transport/rdma/packet.h"

#include <stdlib.h>

enum { EARLY_MAX = 4 * SEAT_PACKETS };

/* A copy of a packet that overtook one on the other route, or the path's confirmation. */
struct early {
    struct list link;
    uint32_t number;
    size_t size;
    uint8_t bytes[];
};

static inline struct packet_header header_of(const uint8_t *bytes)
{
    struct packet_header header;

    memcpy(&header, bytes, sizeof header);
    header.rank = le32toh(header.rank);
    header.secret = le32toh(header.secret);
    header.number = le32toh(header.number);
    header.taken = le16toh(header.taken);
    return header;
}

static inline int take_frame(struct path *base, struct reader *input)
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

static inline void take(struct packet_path *path, const uint8_t *bytes, size_t size)
{
    struct packet_header header = header_of(bytes);
    struct reader input = reader_on(bytes + PACKET_HEADER_SIZE, size - PACKET_HEADER_SIZE);
    struct path *base = &path->path;
    enum seat seat = path->ledger.seat;
    int rc = 0;

    if (!ledger_take(&path->ledger, (struct stamp){header.number, header.taken, header.news}))
        rc = fail(EPROTO, "it sent junk (a packet that breaks the flow control)");
    path->hub->free_seats += seat != path->ledger.seat;
    while (rc >= 0 && input.left && !base->error)
        rc = take_frame(base, &input);
    if (UNLIKELY(rc < 0))
        path_break(base, rc);
    if (!list_empty(&base->queue) || ledger_owes(&path->ledger))
        engine_defer(base);
}

static bool can_take(const struct packet_path *path, uint32_t number)
{
    return number == path->ledger.taken && path->path.events && !path->path.error;
}

bool packets_take_early(struct packet_path *path)
{
    int before = path->early_count;

    while (!list_empty(&path->early)) {
        struct early *early = container_of(path->early.next, struct early, link);
        if (!can_take(path, early->number))
            break;
        list_pop(&path->early);
        path->early_count--;
        take(path, early->bytes, early->size);
        free(early);
    }
    return path->early_count < before;
}

void packets_drop_early(struct packet_path *path)
{
    for (struct list *node; (node = list_pop(&path->early));)
        free(container_of(node, struct early, link));
}

static uint32_t distance(const struct packet_path *path, uint32_t number)
{
    return number - path->ledger.taken;
}

static bool is_repeat(const struct packet_path *path, uint32_t number)
{
    list_each(node, &path->early)
        if (container_of(node, struct early, link)->number == number)
            return true;
    return distance(path, number) > INT32_MAX;
}

static int keep_early(struct packet_path *path, uint32_t number, const uint8_t *bytes, size_t size)
{
    struct list *next = &path->early;

    if (is_repeat(path, number))
        return 0;
    if (distance(path, number) >= EARLY_MAX || path->early_count == EARLY_MAX)
        return fail(EPROTO, "it sent junk (a packet outside its window)");
    struct early *early = malloc(sizeof *early + size);
    if (!early)
        return fail_memory("a packet");
    *early = (struct early){.number = number, .size = size};
    memcpy(early->bytes, bytes, size);
    while (next->prev != &path->early &&
           distance(path, container_of(next->prev, struct early, link)->number) >
               distance(path, number))
        next = next->prev;
    list_append(next, &early->link);
    path->early_count++;
    return 0;
}

static inline void receive(struct packet_path *path, const uint8_t *bytes, size_t size)
{
    uint32_t number = header_of(bytes).number;
    int rc;

    engine_heat(&path->path);
    if (LIKELY(can_take(path, number)))
        take(path, bytes, size);
    else if (!path->path.error && (rc = keep_early(path, number, bytes, size)) < 0)
        path_break(&path->path, rc);
    if (UNLIKELY(path->early_count))
        packets_take_early(path);
}

void hub_receive(struct hub *hub, const uint8_t *bytes, size_t size)
{
    if (UNLIKELY(size < PACKET_HEADER_SIZE))
        return;
    struct packet_header header = header_of(bytes);
    struct packet_path *path = header.rank < (uint32_t)hub->size ? hub->by_rank[header.rank] : NULL;

    /* Otherwise it is a stranger's, or was on its way when the path closed. */
    if (LIKELY(path && path->secret == header.secret))
        receive(path, bytes, size);
}

void packet_control(struct path *base, const struct frame *frame, struct reader payload, int fd)
{
    struct packet_path *path = packet_path_of(base);

    (void)fd;
    if (frame->type != FRAME_PACKET || payload.left < PACKET_HEADER_SIZE) {
        path_break(base, fail(EPROTO, "it sent junk on the control link"));
        return;
    }
    if (payload.left > PACKET_HEADER_SIZE)
        seats_ask(path);
    else if (path->hub->repeats) /* out of turn, since an earlier packet may never come */
        repeat_confirm(path, header_of(payload.at).taken);
    receive(path, payload.at, payload.left);
}
