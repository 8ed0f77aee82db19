/* Unexpected messages: those that have come before their receive. */
#ifndef WIREUP_PROTO_UNEXPECTED_H
#define WIREUP_PROTO_UNEXPECTED_H

#include "proto/request.h"

enum { BUFFERED_COUNT = 16, PREFETCH_AHEAD = 128, ORDER_BITS = 29 };

enum { SENDERS_COMPARED = 64 }; /* so that a server with thousands takes constant time */

enum unexpected_kind {
    UNEXPECTED_EAGER,       /* with its payload, which holds credit */
    UNEXPECTED_RTS,         /* the payload is still at the sender */
    UNEXPECTED_PREFETCHING, /* an RTS whose payload is on the way */
    UNEXPECTED_PREFETCHED,
    UNEXPECTED_LOST, /* an RTS from a rank that has gone; only a receive that names it matches */
};

struct unexpected {
    struct tag_entry entry;
    size_t size;
    union {
        uint8_t bytes[UNEXPECTED_INLINE_MAX];
        uint8_t *payload;
        uint64_t sender_address;
        struct wu_request *prefetch;
    };
    uint32_t sender_id;
    uint32_t order : ORDER_BITS; /* in which messages came, from all ranks; it wraps */
    uint32_t kind : 3;
};

_Static_assert(sizeof(struct unexpected) <= 56, "with its share of an index, it fits in 64 bytes");

void unexpected_init(struct proto *proto);

/* An eager one has room for its payload. NULL when out of memory. */
struct unexpected *unexpected_new(struct proto *proto, int64_t tag, enum unexpected_kind kind,
                                  size_t size);
uint8_t *unexpected_payload(struct unexpected *message);
void unexpected_free(struct proto *proto, struct unexpected *message);

void unexpected_enqueue(struct match_queues *queues, struct unexpected *message);
void unexpected_dequeue(struct match_queues *queues, struct unexpected *message);

/* The oldest message with this tag in `*queues`. If that is NULL, it compares the first peers in
 * the context that have messages, and sets it to where the oldest is. */
struct unexpected *unexpected_find(struct match_context *context, struct match_queues **queues,
                                   int64_t tag);

/* Gives a message that is in no queue to the receive that has matched it, and frees it. With no
 * receive, it is dropped. */
void unexpected_deliver(struct channel *channel, struct unexpected *message,
                        struct wu_request *request);

/* Drops the RTS of a send that has been aborted, and returns whether it was here. */
bool unexpected_withdraw(struct match_queues *queues, int64_t tag, uint32_t sender_id);

/* Drops the messages whose tag is `first` or more. */
void unexpected_discard(struct match_queues *queues, int64_t first);

/* For a peer that has gone: sets apart the messages whose payload never came. */
void unexpected_mark_lost(struct match_queues *queues);
void unexpected_discard_lost(struct match_queues *queues);

/* A send of up to BUFFERED_MAX bytes must not wait for its receive while at most BUFFERED_COUNT
 * messages are unreceived. It may still have gone as an RTS, if larger messages held the credit, or
 * that was on its way back. This fetches the payloads of such messages, so that their sends end. */
void unexpected_prefetch(struct match_queues *queues);

/* For a queued message that a receive is about to take. Small messages that found no credit and are
 * received in order would take a round trip each. So this fetches up to PREFETCH_AHEAD at once. */
void unexpected_prefetch_after(struct match_queues *queues, struct unexpected *message);

#endif
