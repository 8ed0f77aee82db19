/* The message protocols, which are the same over every transport: what they share among all peers.
 *
 * send.h and receive.h start messages, remote.h and region.h are the two ends of RMA, and each
 * operation is a request (request.h). A small message goes eagerly, under credit (credit.h),
 * and any other by rendezvous (rndv.h). channel.h has what is kept for each peer. */
#ifndef WIREUP_PROTO_PROTO_H
#define WIREUP_PROTO_PROTO_H

#include "peer/peer.h"
#include "proto/copier.h"
#include "proto/members.h"
#include "proto/tag_queue.h"
#include "util/handles.h"
#include "util/pool.h"
#include "util/ranges.h"

#include <wireup/wireup.h>

struct channel;
struct match_context;
struct match_queues;

/* Every message carries a context id in its header. context.h explains those of sub-jobs. */
enum {
    CONTEXT_USER = 0,
    CONTEXT_COLLECTIVE,
    CONTEXT_CLOSED, /* drops the messages for any context that this process has closed */
    CONTEXT_FIRST_NAMED,
    CONTEXT_HANDLE_OFFSET =
        CONTEXT_FIRST_NAMED - 1, /* from a handle, which is 1 or more, to an id */
};

static inline bool context_is_named(uint16_t id)
{
    return id >= CONTEXT_FIRST_NAMED;
}

/* For the owner of a context in which tags can be revoked. */
struct context_events {
    /* Whether a message with this tag, which no receive matches, is dropped instead of queued. */
    bool (*is_revoked)(struct match_context *context, int64_t tag);
    /* A FRAME_REVOKE has come. A negative errno, with a text, breaks the path. */
    int (*on_revoke)(struct match_context *context, const struct frame *frame);
    void (*on_connected)(struct match_context *context, struct channel *channel);
    /* Optional: is offered each message that comes in one piece, before it is matched. True if the
     * owner has used the payload where it lies, and has ended any receive for it. */
    bool (*take_whole)(struct match_queues *queues, int64_t tag, const void *payload, size_t size);
};

/* A space of tags, as in an MPI communicator: a message matches only receives of its own context.
 * The queues for each single peer are in that peer's channel. */
struct match_context {
    struct tag_queue posted_any; /* receives from any rank that have not matched */
    struct list any_source;      /* those, and the ones that have matched, in posting order */
    struct list queues;          /* the match_queues of each peer that has used it */
    struct list with_unexpected; /* those that hold unexpected messages */
    struct list deaths;          /* those whose death no receive from any rank has reported yet */
    struct list ended;           /* detached requests that wu_poll has yet to report */
    struct list remotes;
    struct list in_proto;
    struct proto *proto;
    const struct context_events *events; /* may be NULL */
    unsigned probes;                     /* callers that wait for an unexpected message */
    uint16_t id;
    bool must_repost;        /* a receive from any rank has lost the sender that it had matched */
    bool has_new_unexpected; /* since the last proto_take_changes */

    /* Only in a named one. */
    struct tag_entry by_name;
    const struct members *members;
    struct list requests; /* all that have not been collected */
    int gone;             /* members that are known to have failed or left */
};

enum { PAYLOAD_POOLS = 5 };

struct proto {
    struct worker *worker;
    struct peers *peers;
    struct list channels;
    struct channel **open; /* see channel_if_open */
    unsigned open_capacity;
    bool peer_changed; /* since the last proto_take_changes */

    /* context.c */
    struct match_context *contexts[CONTEXT_FIRST_NAMED];
    struct handles named_contexts;
    struct tag_queue contexts_by_name;
    struct list all_contexts;
    struct match_context closed_context;

    /* request.c */
    struct pool requests;
    uint64_t ended_count, collected_count; /* of the caller's requests, ever */
    uint64_t ended_count_seen;             /* by the last proto_take_changes */
    struct ranges buffers;    /* of the requests that were unfinished when a region last closed */
    struct list parts_in_use; /* of the unfinished requests whose buffers are in parts */

    /* receive.c and unexpected.c */
    uint64_t receive_order;
    uint32_t unexpected_order;
    struct pool unexpected, payloads[PAYLOAD_POOLS];

    /* rndv.c and transfer.c */
    struct handles request_ids;
    struct list timed_channels; /* that have a rendezvous which this rank could finish alone */
    struct timer stall_timer;
    struct pool fragments, pushes;
    struct copier copier;

    /* region.c and remote.c */
    struct handles regions, remotes;
    struct ranges region_ranges;
    struct tag_queue remotes_with_rkey;
};

void proto_open(struct proto *proto, struct worker *worker, struct peers *peers);

static inline struct match_context *proto_context(const struct proto *proto, uint16_t id)
{
    return context_is_named(id) ? handles_find(&proto->named_contexts, id - CONTEXT_HANDLE_OFFSET)
                                : proto->contexts[id];
}

/* Stop it before peers_leave, so that it sends no more, and close it before peers_close. */
void proto_stop(struct proto *proto);
void proto_close(struct proto *proto);

/* Takes any frame whose payload is all at hand. */
int proto_take_whole(struct channel *channel, const struct frame *frame, const void *payload);

/* Accounts for an eager message that has been received as it came. */
int proto_settle_credit(struct channel *channel, const struct frame *frame);

/* For a receive from any rank: -ECONNRESET once for each death, else 0. */
int proto_report_death(struct match_context *context, wu_status *status);

/* Whether something has happened since the last call that the user can learn only by asking again:
 * a message was queued in this context, a request ended, or a rank connected or went. */
bool proto_take_changes(struct match_context *context);

#endif
