/* What travels between two ranks: a header, then `length` bytes. docs/dev/architecture.md explains
 * the exchanges. The header is little-endian, and only its first 16 bytes go for the short types.
 */
#ifndef WIREUP_TRANSPORT_FRAME_H
#define WIREUP_TRANSPORT_FRAME_H

#include "util/util.h"

#include <endian.h>
#include <string.h>

enum frame_type {
    /* Short. */
    FRAME_EAGER = 1, /* a whole message */
    FRAME_CREDIT,

    FRAME_RTS, /* a message of `size` bytes waits at `address`; a small one comes along */
    /* Send `size` bytes from `offset`, or write them to `address` if not 0. If `tag` is not 0, it
     * numbers the pull, and the send ends only at FRAME_FIN (proto/takeover.c). */
    FRAME_CTS,
    FRAME_DATA,    /* the bytes at `offset`, for the pull numbered `tag` */
    FRAME_WRITTEN, /* `size` bytes are in place, likewise */
    FRAME_FIN,     /* `size` bytes need no sending; `offset` is an errno, or 0 */
    FRAME_PUT,     /* these name a region: `their_id` is its number and `tag` its secret */
    FRAME_PUT_RTS,
    FRAME_GET,
    FRAME_REGION_QUERY,  /* asks for the region's memory */
    FRAME_REVOKE,        /* collectives from number `tag` have failed, because of rank `id` */
    FRAME_CTS_RDMA,      /* as FRAME_CTS: `address` and the key in `tag` name pinned memory */
    FRAME_REGION_RKEY,   /* answers FRAME_REGION_QUERY: `address`, key `offset`, `size`, and rights
                          * `id` (0: none)
                          */
    FRAME_REGION_CLOSED, /* the region `their_id` with secret `tag` has closed */
    FRAME_BATCH,         /* only in a segment: see shm/batch.h */

    /* Only on the control link. */
    FRAME_FIRST_CONTROL = 64,
    FRAME_PROPOSE = FRAME_FIRST_CONTROL, /* peer/path_setup.c has the fields of these five */
    FRAME_ACCEPT,
    FRAME_PASSED,
    FRAME_DECLINE,
    FRAME_CONFIRM,
    FRAME_CM, /* word `id` of a connection manager's handshake */
    FRAME_LEAVE,
    FRAME_HANG_UP,   /* with the reason as text; `offset` is an errno */
    FRAME_SKIPPED,   /* as text: why the link is not on the best network */
    FRAME_WAKE,      /* from here on, for the chosen transport */
    FRAME_REGION_FD, /* answers FRAME_REGION_QUERY, beside a memfd */
    FRAME_PACKET,    /* one of the packet layer's */
};

struct frame {
    uint8_t type;
    uint8_t space;   /* of tags: the user's, or the collectives' */
    uint16_t credit; /* returned to the rank that reads this */
    uint32_t length;
    uint64_t tag;

    uint32_t id, their_id; /* the operation's number at the writer, and at the reader */
    uint64_t size, offset, address;
};

enum { CONTROL_PAYLOAD_MAX = 8192 };
enum { FRAME_SHORT_SIZE = 16, FRAME_LONG_SIZE = sizeof(struct frame) };
_Static_assert(FRAME_LONG_SIZE == 48, "a frame has no padding");

static inline size_t frame_header_size(uint8_t type)
{
    return type <= FRAME_CREDIT ? FRAME_SHORT_SIZE : FRAME_LONG_SIZE;
}

/* Converts either way, and compiles to nothing on a little-endian CPU. */
static inline void frame_swap(struct frame *frame, size_t size)
{
    frame->credit = htole16(frame->credit);
    frame->length = htole32(frame->length);
    frame->tag = htole64(frame->tag);
    if (size == FRAME_SHORT_SIZE)
        return;
    frame->id = htole32(frame->id);
    frame->their_id = htole32(frame->their_id);
    frame->size = htole64(frame->size);
    frame->offset = htole64(frame->offset);
    frame->address = htole64(frame->address);
}

static inline void frame_copy(void *to, const void *from, size_t size)
{
    if (size == FRAME_SHORT_SIZE) /* constant sizes become plain moves */
        memcpy(to, from, FRAME_SHORT_SIZE);
    else
        memcpy(to, from, FRAME_LONG_SIZE);
}

/* The header of a FRAME_EAGER, in two registers. Built in memory and then copied, it would make
 * each send wait until the stores of the one before had reached the cache. */
struct envelope {
    uint64_t head, tag;
};

static inline struct envelope envelope_of(unsigned space, uint32_t credit, size_t length,
                                          int64_t tag)
{
    return (struct envelope){FRAME_EAGER | space << 8 | credit << 16 | (uint64_t)length << 32,
                             (uint64_t)tag};
}

static inline size_t envelope_length(struct envelope envelope)
{
    return envelope.head >> 32;
}

static inline void envelope_store(uint8_t *bytes, struct envelope envelope)
{
    uint64_t head = htole64(envelope.head), tag = htole64(envelope.tag);

    memcpy(bytes, &head, 8);
    __asm__ volatile("" ::: "memory"); /* or the compiler joins the two on the stack */
    memcpy(bytes + 8, &tag, 8);
}

static inline struct frame envelope_frame(struct envelope envelope)
{
    return (struct frame){.type = (uint8_t)envelope.head,
                          .space = (uint8_t)(envelope.head >> 8),
                          .credit = (uint16_t)(envelope.head >> 16),
                          .length = (uint32_t)envelope_length(envelope),
                          .tag = envelope.tag};
}

/* The room for a message among others. */
static inline size_t packed_size(size_t length)
{
    return FRAME_SHORT_SIZE + round_up(length, 8);
}

/* Reads each byte once, since shared memory may change under it. */
static inline struct envelope envelope_load(const uint8_t *bytes)
{
    struct envelope wire;

    memcpy(&wire, bytes, sizeof wire);
    __asm__ volatile("" : "+r"(wire.head), "+r"(wire.tag));
    return (struct envelope){le64toh(wire.head), le64toh(wire.tag)};
}

/* Returns the header's size. */
static inline size_t frame_store(void *bytes, const struct frame *frame)
{
    size_t size = frame_header_size(frame->type);
    struct frame wire;

    frame_copy(&wire, frame, size);
    frame_swap(&wire, size);
    frame_copy(bytes, &wire, size);
    return size;
}

/* Returns the header's size. Reads each byte once, since shared memory may change under it. */
static inline size_t frame_load(struct frame *frame, const uint8_t *bytes)
{
    memcpy(frame, bytes, FRAME_SHORT_SIZE);
    __asm__ volatile("" ::: "memory");
    size_t size = frame_header_size(frame->type);
    if (size > FRAME_SHORT_SIZE)
        memcpy(&frame->id, bytes + FRAME_SHORT_SIZE, FRAME_LONG_SIZE - FRAME_SHORT_SIZE);
    frame_swap(frame, size);
    return size;
}

#endif
