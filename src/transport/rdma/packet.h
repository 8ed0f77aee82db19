/* A packet's header, and the fast path that takes a message straight from its packet. */
#ifndef WIREUP_TRANSPORT_RDMA_PACKET_H
#define WIREUP_TRANSPORT_RDMA_PACKET_H

#include "transport/rdma/rdma.h"

/* A packet starts with this, little-endian. Frames follow, and the last one's payload may go on in
 * the next packet. */
struct packet_header {
    uint32_t handle, token; /* from the receiver's hello */
    uint32_t number;
    uint16_t received;
    uint8_t flags, unused;
};

_Static_assert(sizeof(struct packet_header) == PACKET_HEADER_SIZE, "a header has no padding");

static inline struct packet_header packet_header_of(const uint8_t *bytes)
{
    struct packet_header header;

    memcpy(&header, bytes, sizeof header);
    header.handle = le32toh(header.handle);
    header.token = le32toh(header.token);
    header.number = le32toh(header.number);
    header.received = le16toh(header.received);
    return header;
}

static inline bool packet_is_deliverable(const struct rdma_path *path, uint32_t number)
{
    return number == path->flow.received && path->path.events && !path->path.failure.code;
}

/* For a provider's `take`: as that, for a packet that has just come to the path's interface. After
 * 0, the packet is still to be given to rdma_iface_receive. Otherwise call rdma_path_taken, once
 * its buffer has been reused. */
static ALWAYS_INLINE uint64_t rdma_path_take_packet(struct rdma_path *path, struct reader packet,
                                                    int64_t tag, void *buffer, size_t capacity)
{
    enum { HEADERS = PACKET_HEADER_SIZE + FRAME_SHORT_SIZE };

    if (UNLIKELY(packet.left < HEADERS))
        return 0;
    struct packet_header header = packet_header_of(packet.at);
    struct envelope envelope = envelope_load(packet.at + PACKET_HEADER_SIZE);
    if (UNLIKELY(header.handle != path->handle || header.token != path->token || header.flags ||
                 !packet_is_deliverable(path, header.number) || path->early_count ||
                 path->path.sink.left || !envelope_suits(envelope, tag, capacity) ||
                 packet.left != HEADERS + envelope_length(envelope) ||
                 !flow_receive(&path->flow, (struct flow_header){.received = header.received})))
        return 0;
    copy_bytes(buffer, packet.at + HEADERS, envelope_length(envelope));
    return envelope.head;
}

static inline void rdma_path_taken(struct rdma_path *path)
{
    source_note_use(&path->path.source);
    if (UNLIKELY(!list_empty(&path->path.queue) || flow_owes_ack(&path->flow))) {
        path_defer_flush(&path->path);
        worker_flush(path->path.worker);
    }
}

#endif
