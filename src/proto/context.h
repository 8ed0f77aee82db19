/* Opens and closes match contexts, and tells each peer which context an id stands for.
 *
 * The joined job's contexts have fixed ids. Every other has a name, which all its members derive
 * alike, and an id that each process chooses for itself. So making one needs no agreement on ids.
 * Before its first message to or from a peer, a process sends FRAME_CONTEXT_BIND with its id and
 * the name. When it closes the context it sends FRAME_CONTEXT_LEFT, which is also its answer to a
 * name that it does not know. Every member must therefore open a context before any uses it. */
#ifndef WIREUP_PROTO_CONTEXT_H
#define WIREUP_PROTO_CONTEXT_H

#include "proto/request.h"

/* ---- Contexts ---- */

void contexts_init(struct proto *proto);

/* For each fixed id, before the worker next makes progress. It lasts until proto_close. */
void context_open_fixed(struct match_context *context, struct proto *proto, uint16_t id,
                        const struct context_events *events);

/* `members` must outlast the context. With NULL, every peer is a member, under its own number. */
int context_open(struct match_context *context, struct proto *proto, uint64_t name,
                 const struct members *members, const struct context_events *events);

/* For a named one: ends and frees its requests and remotes, and drops its unexpected messages.
 * Harmless on one that is all zeros, or closed. One that lasts until proto_close needs no closing.
 */
void context_close(struct match_context *context);

/* Before context_close: also tells the connected members that have not used it with this process,
 * so that none waits for ever to receive from any rank. */
void context_tell_connected(struct match_context *context);

/* For proto_close, before the channels go. */
void contexts_cancel_receives(struct proto *proto);

/* A name that depends on another, on a word, and on some bytes. It is never 0. */
uint64_t context_name(uint64_t base, const char *purpose, const void *bytes, size_t size);

/* A peer's rank in the context's job. -1 if it has none. */
static inline int context_rank_of(const struct match_context *context, int peer)
{
    return context->members ? members_rank_of(context->members, peer) : peer;
}

/* ---- A peer's queues in each context ---- */

void channel_open_queues(struct channel *channel);
void channel_close_queues(struct channel *channel);

/* For context_queues alone. */
struct match_queues *queues_add(struct match_context *context, struct channel *channel);

/* Finds or makes them, and starts connecting. NULL when out of memory. */
static inline struct match_queues *context_queues(struct match_context *context, int peer)
{
    struct channel *channel = channel_get(context->proto, peer);
    struct match_queues *queues = LIKELY(channel) ? channel_queues(channel, context->id) : NULL;

    return LIKELY(queues) || !channel ? queues : queues_add(context, channel);
}

/* The queues for a frame that has this context id. */
static inline struct match_queues *channel_queues_for_frame(struct channel *channel, uint16_t id)
{
    if (LIKELY(id < CONTEXT_FIRST_NAMED))
        return &channel->queues[id];
    struct match_queues *queues = queues_table_get(&channel->by_peer_id, id);
    return queues ? queues : &channel->queues[CONTEXT_CLOSED];
}

/* 0, or the error that ends a request because the peer has gone or has left the context. */
static inline int queues_error(const struct match_queues *queues)
{
    const struct peer *peer = queues->channel->peer;

    return peer_is_gone(peer) ? peer->failure.code : queues->has_left ? -ECONNRESET : 0;
}

/* That error, with a text. */
int queues_failure(const struct match_queues *queues);

/* ---- Events ---- */

void contexts_on_connected(struct channel *channel);

/* After the peer's requests have ended. */
void contexts_on_peer_ended(struct channel *channel);
void contexts_on_peer_forgotten(struct channel *channel);

int context_on_bind(struct channel *channel, const struct frame *frame);
void context_on_left(struct channel *channel, const struct frame *frame);

#endif
