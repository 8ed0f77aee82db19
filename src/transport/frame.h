/* What travels between two ranks: a header, then `length` bytes of payload. The header is
 * little-endian. proto/rndv_state.h explains the exchanges for large messages. */
#ifndef WIREUP_TRANSPORT_FRAME_H
#define WIREUP_TRANSPORT_FRAME_H

#include "util/util.h"

#include <endian.h>
#include <string.h>

/* Each type lists the fields of struct frame that it uses, beside the first four. */
enum frame_type {
    /* Short: only the first FRAME_SHORT_SIZE bytes of the header are sent. */
    FRAME_EAGER = 1, /* tag. The payload is a whole message */
    FRAME_CREDIT,

    /* Rendezvous. */
    FRAME_RTS,     /* tag, id, size, address. A small message comes along as the payload */
    FRAME_CTS,     /* serial, id, their_id, size, offset; and an address to write to, or 0 */
    FRAME_DATA,    /* serial, is_striped, their_id, offset, repeated_by */
    FRAME_WRITTEN, /* serial, their_id, size, offset: those bytes are in place */
    FRAME_FIN,     /* their_id, error */

    /* RMA. All have secret, id and region; and all but the query have size and offset. */
    FRAME_PUT,          /* with its data */
    FRAME_PUT_RTS,      /* address */
    FRAME_GET,          /* an address to write to, or 0 */
    FRAME_REGION_QUERY, /* asks for a FRAME_REGION_RKEY or a FRAME_REGION_FD */

    FRAME_REVOKE,        /* tag, culprit, error: the collectives from that tag on have failed */
    FRAME_CTS_RDMA,      /* as FRAME_CTS, with an rkey in place of the serial */
    FRAME_REGION_RKEY,   /* secret, rights (0: no rkey), their_id, size, region_rkey, address */
    FRAME_REGION_CLOSED, /* secret, region: its rkey is void */
    FRAME_BATCH,         /* only in a segment: see shm/batch.h */
    FRAME_ABORT,         /* tag, id, their_id or 0, aborts: no more of that send or put will come */
    FRAME_STOP,          /* id, aborts: no more is wanted for that receive or get */
    FRAME_STRIPE_ACK,    /* path_number: the oldest striped DATA on that path has come whole */
    FRAME_KEY_QUERY,     /* secret, id, region, path_number; see proto/stripe_keys.h */
    FRAME_KEY,           /* region_rkey, path_number; id and size, or secret and their_id */
    FRAME_CONTEXT_BIND,  /* tag: the name that `context` stands for; see proto/context.h */
    FRAME_CONTEXT_LEFT,  /* tag: the name of a context that the writer has closed */

    /* Only on the control link. */
    FRAME_FIRST_CONTROL = 64,
    FRAME_PROPOSE = FRAME_FIRST_CONTROL, /* peer/path_select.h explains these five */
    FRAME_ACCEPT,
    FRAME_PASSED,
    FRAME_DECLINE,
    FRAME_CONFIRM,
    FRAME_CM, /* cm_type. The payload is a message of the connection manager */
    FRAME_LEAVE,
    FRAME_HANG_UP,   /* the sender gives up on the reader, and says why */
    FRAME_SKIPPED,   /* a text: why the link is not on the best network */
    FRAME_BULK_OPEN, /* path_number; peer/bulk_path.h explains these three */
    FRAME_BULK_CLOSE,
    FRAME_BULK_CLOSED, /* takes_none */
    FRAME_WAKE,        /* this and those below go to the path's transport */
    FRAME_REGION_FD,   /* secret, their_id; it travels beside a memfd */
    FRAME_PACKET,      /* an RDMA path's packet, tunnelled; or none, and size: a receipt */
    FRAME_SEGMENT,     /* it travels beside a memfd; shm/on_demand.c explains these three */
    FRAME_SWITCH,
    FRAME_NO_SEGMENT, /* a text: why not */

    FRAME_ACK = 96, /* size: the bytes of other frames that the link has consumed; see stream.h */
    FRAME_ATTACH = 127, /* only before the link has a peer: see peer/attach_message.h */
};

/* No type of frame uses two members of one union. */
struct frame {
    uint8_t type;
    uint32_t length : 24; /* of the payload */
    uint16_t credit;      /* returned to the rank that reads this */
    uint16_t context;     /* a message matches only receives with the same context id */
    union {
        uint64_t tag;
        uint64_t serial; /* of a rendezvous that its receiver may finish alone, or 0 */
        uint64_t rkey;   /* of the receive buffer */
        uint64_t secret; /* from the region's key */
    };

    union {
        uint32_t id;         /* what the writer calls its request, or its remote region */
        uint32_t rights;     /* WU_REMOTE_READ and WU_REMOTE_WRITE */
        uint32_t culprit;    /* a member's index */
        uint32_t cm_type;    /* of a connection manager's message */
        uint32_t is_striped; /* it wants a FRAME_STRIPE_ACK */
        uint32_t takes_none; /* the writer has paths=1 */
    };
    union {
        uint32_t their_id; /* what the reader calls its own: an `id` that it sent earlier */
        uint32_t region;   /* the id in the region's key */
    };
    uint64_t size;
    union {
        uint64_t offset;
        uint64_t error; /* a positive errno, or 0; in FRAME_REVOKE, an enum disagreement */
        uint64_t region_rkey;
        uint64_t aborts; /* from the `suspend` of single_copy_ops, or 0 */
    };
    union {
        uint64_t address;     /* in the writer's memory */
        uint64_t path_number; /* of a bulk path; 0 for the first path */
        uint64_t repeated_by; /* the send's id, if these bytes may have arrived by RDMA; or 0 */
    };
};

enum { FRAME_LENGTH_MAX = (1 << 24) - 1 };
enum { CONTROL_PAYLOAD_MAX = 8192 };
enum { FRAME_SHORT_SIZE = 16, FRAME_LONG_SIZE = sizeof(struct frame) };
_Static_assert(FRAME_LONG_SIZE == 48, "a frame has no padding");

static inline size_t frame_header_size(uint8_t type)
{
    return type <= FRAME_CREDIT ? FRAME_SHORT_SIZE : FRAME_LONG_SIZE;
}

static inline size_t frame_wire_size(const struct frame *frame)
{
    return frame_header_size(frame->type) + frame->length;
}

/* Converts either way, and compiles to nothing on a little-endian CPU. */
static inline void frame_swap(struct frame *frame, size_t size)
{
    if (BYTE_ORDER == BIG_ENDIAN)
        frame->length = htole32(frame->length) >> 8;
    frame->credit = htole16(frame->credit);
    frame->context = htole16(frame->context);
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

static inline struct envelope envelope_of(uint16_t context, uint32_t credit, size_t length,
                                          int64_t tag)
{
    uint64_t head = FRAME_EAGER + (length << 8) + ((uint64_t)credit << 32);

    return (struct envelope){head + ((uint64_t)context << 48), (uint64_t)tag};
}

static inline size_t envelope_length(struct envelope envelope)
{
    return (uint32_t)envelope.head >> 8;
}

/* Whether it is a FRAME_EAGER in context 0 that has this tag, and fits. */
static inline bool envelope_suits(struct envelope envelope, int64_t tag, size_t capacity)
{
    return (uint8_t)envelope.head == FRAME_EAGER && !(envelope.head >> 48) &&
           envelope.tag == (uint64_t)tag && envelope_length(envelope) <= capacity;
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
                          .length = (uint32_t)envelope_length(envelope),
                          .credit = (uint16_t)(envelope.head >> 32),
                          .context = (uint16_t)(envelope.head >> 48),
                          .tag = envelope.tag};
}

/* The room that an eager message takes when several lie side by side. */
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
