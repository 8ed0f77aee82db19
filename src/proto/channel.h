/* A channel is all that the protocols keep for one peer: its path, credit, queues and requests. */
#ifndef WIREUP_PROTO_CHANNEL_H
#define WIREUP_PROTO_CHANNEL_H

#include "proto/credit.h"
#include "proto/proto.h"
#include "proto/rndv_state.h"

/* Where one peer's messages in one context meet their receives. */
struct match_queues {
    struct tag_queue posted;     /* receives that name this peer */
    struct tag_queue unexpected; /* messages that no receive has matched */
    struct tag_queue lost;       /* unexpected messages whose payload went with their sender */
    struct match_context *context;
    struct channel *channel;
    struct list in_channel;
    struct list in_context, in_with_unexpected, in_deaths; /* lists of the context */
    uint16_t peer_id;             /* the peer's id for a named context, once it has sent that */
    bool may_prefetch;            /* a small message may be queued without its payload */
    uint8_t taken_since_prefetch; /* see unexpected_prefetch_after */
    bool has_left;                /* the peer has closed the context */
    bool is_counted_gone;
};

/* A peer's queues in the named contexts, by id. */
struct queues_table {
    struct match_queues **all;
    uint32_t capacity;
};

static inline struct match_queues *queues_table_get(const struct queues_table *table, uint16_t id)
{
    return id < table->capacity ? table->all[id] : NULL;
}

struct channel {
    struct path *path; /* while frames can be sent */
    struct peer *peer;
    struct proto *proto;
    struct credit credit;
    size_t inject_max, eager_max, max_transfer;
    struct list waiting;  /* requests that wait for the path, or behind a notify */
    struct list requests; /* all unfinished ones, except for posted receives */
    bool is_resuming;     /* inside send_resume */
    bool is_forgotten;    /* by wu_forget: what still comes is dropped */
    uint32_t uncollected; /* requests that have ended, and will report this peer's number */
    uint32_t uncredited; /* bytes of sends that have found no credit since the last look for more */

    /* The frame whose payload is coming in. That goes to a request, an unexpected message, or
     * nowhere. */
    struct incoming_frame {
        struct wu_request *request;
        struct unexpected *unexpected;
        struct match_queues *queues;
        size_t length;
        uint8_t type;
        bool is_striped;
    } incoming;
    struct match_queues queues[CONTEXT_FIRST_NAMED];
    struct queues_table by_own_id, by_peer_id;
    struct list all_queues;

    /* transfer.c */
    struct list pushes;    /* that wait for their turn */
    struct list fragments; /* each FRAME_DATA that the path holds */
    size_t fragments_out, fragment_bytes_out;
    struct copy_job push_job;

    /* stripe.c */
    uint64_t large_bytes;      /* of the transfers that were large enough to stripe */
    struct striping *striping; /* NULL until one was */

    struct rndv_pair rndv;
    struct list timed_receives; /* receives that this rank could finish alone, oldest first */
    bool data_came;             /* data has come since the stall timer last fired */
    int64_t answered_at;        /* on an RDMA path: when data last came */

    struct list in_channels, in_timed_channels; /* lists of the proto */
};

/* Finds or makes the channel of a peer. NULL when out of memory. */
struct channel *channel_of(struct proto *proto, struct peer *peer);

/* The same for a rank. It also starts connecting. */
struct channel *channel_open(struct proto *proto, int rank);

/* NULL unless a peer has this number, and its path is open. */
static inline struct channel *channel_if_open(const struct proto *proto, int rank)
{
    return LIKELY((unsigned)rank < proto->open_capacity) ? proto->open[(unsigned)rank] : NULL;
}

/* Gives it the path on which frames are sent. False when out of memory. */
bool channel_start(struct channel *channel, struct path *path);

/* Sends no more frames on its path. Harmless if it has none. */
void channel_stop(struct channel *channel);

static inline struct channel *channel_get(struct proto *proto, int rank)
{
    struct channel *channel = channel_if_open(proto, rank);

    return LIKELY(channel) ? channel : channel_open(proto, rank);
}

/* By this process's id for the context. NULL if the peer has not used it. */
static inline struct match_queues *channel_queues(struct channel *channel, uint16_t id)
{
    return UNLIKELY(context_is_named(id)) ? queues_table_get(&channel->by_own_id, id)
                                          : &channel->queues[id];
}

/* The path that frames come in on. The last ones of a peer come after channel->path is cleared. */
static inline struct path *channel_input(const struct channel *channel)
{
    return channel->peer->path;
}

static inline bool channel_can_send_eager(const struct channel *channel, size_t size)
{
    return size <= channel->eager_max && credit_covers(&channel->credit, size);
}

/* For a path on which a single copy works: whether it beats frames. */
static inline bool channel_single_copy_pays(const struct channel *channel, size_t size)
{
    struct path *path = channel->path;

    return size >= SINGLE_COPY_MIN && path->transport->single_copy->is_faster(path, size);
}

/* Tells the worker that an answer is likely, and worth spinning for. */
static inline void channel_expect_answer(const struct channel *channel)
{
    worker_note_traffic(channel->path->worker);
    path_activate(channel->path);
}

/* Hands a frame to the path. `sent` runs when it has gone, which may be before this returns. */
static inline void channel_send(struct channel *channel, struct outgoing *outgoing)
{
    struct path *path = channel->path;

    outgoing->frame.credit = credit_repay(&channel->credit);
    outgoing->begun = false;
    list_init(&outgoing->link);
    if (path->transport->send(path, outgoing))
        outgoing->sent(outgoing, 0);
}

/* As channel_send, but from the next flush, so that a `sent` that sends again cannot recurse. */
void channel_send_later(struct channel *channel, struct outgoing *outgoing);

/* Takes back a frame, and its credit, if the path has not begun it. Its `sent` does not run. */
bool channel_withdraw(struct channel *channel, struct outgoing *outgoing);

/* Has a frame that the path holds send a copy of its payload, and returns that for the caller to
 * free once the frame has gone. Without memory for it, the path breaks. */
void *channel_copy_payload(struct channel *channel, struct outgoing *outgoing);

/* Breaks the path for lack of memory, when no caller can be told. Returns -ENOMEM. */
int channel_out_of_memory(struct channel *channel);

/* The error for a frame that breaks the protocol. */
#define junk(what) fail(EPROTO, "it sent junk (%s)", what)

#endif
