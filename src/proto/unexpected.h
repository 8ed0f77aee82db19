/* Messages that wait for their receive. */
#ifndef WIREUP_PROTO_UNEXPECTED_H
#define WIREUP_PROTO_UNEXPECTED_H

#include "proto/channel.h"

enum { BUFFERED_COUNT = 16, ORDER_BITS = 29 };

enum arrival_kind {
    ARRIVAL_STORED,   /* whole, and paid for with credit */
    ARRIVAL_OFFERED,  /* only the envelope */
    ARRIVAL_FETCHING, /* offered, and its payload is on the way */
    ARRIVAL_FETCHED,
    ARRIVAL_LOST, /* offered by a rank that has gone; only a receive that names it matches */
};

/* A message that no receive has matched. */
struct arrival {
    struct tag_entry node;
    size_t size;
    union {
        uint8_t bytes[UNEXPECTED_INLINE_MAX];
        uint8_t *payload;
        uint64_t address;
        struct wu_request *fetch;
    };
    uint32_t their_id;
    uint32_t order : ORDER_BITS; /* of arrival, across ranks; it wraps */
    uint32_t kind : 3;
};

_Static_assert(sizeof(struct arrival) <= 56, "with its share of an index, it takes under 64 bytes");

static inline struct arrival *arrival_of(struct tag_entry *node)
{
    return node ? container_of(node, struct arrival, node) : NULL;
}

void arrivals_init(struct proto *proto);

/* A stored one has room for its payload. NULL when out of memory. */
struct arrival *arrival_new(struct proto *proto, int64_t tag, enum arrival_kind kind, size_t size);
uint8_t *arrival_payload(struct arrival *arrival);
void arrival_free(struct proto *proto, struct arrival *arrival);

void arrival_queue(struct channel *channel, enum space space, struct arrival *arrival);
void arrival_dequeue(struct channel *channel, enum space space, struct arrival *arrival);

/* Gives one that is in no queue to the request that it is paired with; or with NULL, to nobody. */
void arrival_consume(struct channel *channel, struct arrival *arrival, struct wu_request *request);

/* For a channel that has ended: sets apart the user's messages whose payload never came. */
void arrivals_mark_lost(struct channel *channel);

/* The oldest message with this tag. */
struct arrival *arrivals_find(struct channel *channel, enum space space, int64_t tag);
struct arrival *arrivals_find_from_any(struct proto *proto, int64_t tag, struct channel **from);

/* Throws away the queued messages of a space whose tag is `first` or more. */
void arrivals_discard(struct channel *channel, enum space space, int64_t first);

/* Fetches the payloads of small messages while few are unreceived. Their sends must not wait then,
 * even if they found no credit because larger ones hold it, or it was still on its way back. */
void arrivals_keep_promise(struct channel *channel);
void arrival_fetched(struct wu_request *fetch);

#endif
