/* A request is one operation under way: its buffer, how it ends, and what its owner then learns. */
#ifndef WIREUP_PROTO_REQUEST_H
#define WIREUP_PROTO_REQUEST_H

#include "peer/attach.h"
#include "proto/buffer.h"
#include "proto/channel.h"

enum request_kind {
    REQUEST_SEND,
    REQUEST_RECEIVE,
    REQUEST_WATCH,
    REQUEST_PUT,
    REQUEST_GET,
    REQUEST_ATTACH,      /* or an accept. It has a channel only once it has succeeded */
    REQUEST_GENERALIZED, /* as in MPI: a layer above does the work, and ends it */

    /* The library's own, which no caller sees. They are freed as they end. */
    REQUEST_FIRST_INTERNAL,
    REQUEST_PREFETCH = REQUEST_FIRST_INTERNAL, /* see unexpected_prefetch */
    REQUEST_PUT_TARGET,
    REQUEST_GET_TARGET,
};

enum request_phase {
    PHASE_WAITING, /* in its channel's `waiting` */
    PHASE_POSTED,  /* a receive that has not matched, or a watch */
    PHASE_MOVING,
    PHASE_ENDED,
};

/* How far an abort has got: see abort.h. */
enum abort_step {
    ABORT_NONE,
    ABORT_STOPPING,  /* a device still uses its buffer */
    ABORT_LINGERING, /* it has ended for its caller, but not for its peer */
    ABORT_COLLECTED, /* and its caller has collected it */
};

/* The error with which a receive loses the message that it had matched, as its sender aborts. No
 * caller sees it, since the receive is posted again. */
enum { SENDER_ABORTED = -ERESTART };

struct wu_request {
    /* Set by request_init. This is all that a posted receive has. */
    struct tag_entry entry;      /* its link also serves `waiting`, and the list of ended ones */
    struct tag_entry *back_link; /* belongs to the tag queue */
    struct proto *proto;
    struct channel *channel; /* NULL for a receive from any rank that has not matched */
    uint8_t kind,
        phase; /* these four share a word, so that the fast paths set and test them at once */
    uint16_t context_id;
    int error;
    bool buffer_is_indexed; /* by `buffer_range`, in the proto's `buffers` */
    bool buffer_is_special; /* it is in parts, or the library allocates it */
    bool is_detached, is_from_any, is_notify, allocates;
    void *user_context; /* from wu_detach */
    uint64_t order;     /* among receives, or among the operations on a remote region */
    struct buffer buffer;

    /* Set by request_set_moving. */
    size_t size;       /* of the message */
    uint64_t ended_at; /* among all that have ended */
    struct list in_channel;
    int holds; /* counts the frames and transfers that it awaits; it ends at 0 */
    void (*on_end)(struct wu_request *request); /* may be NULL */
    /* For a generalized request that can be aborted: stops its work, and ends it. Otherwise NULL.
     */
    void (*on_abort)(struct wu_request *request);
    void *owner;          /* for `on_abort` */
    struct push *pushes;  /* transfer.c */
    struct copy_job copy; /* for a single copy into its buffer, or a copy to or from a mapping */
    struct {
        uint32_t id;                /* what the peer's frames call it; 0 unless it awaits any */
        uint32_t peer_id;           /* what the peer calls its end; 0 until that is known */
        struct exposure *exposures; /* where the peer's device may write to its buffer */
        struct rndv_sender sender;
        /* Set only by a rendezvous. */
        struct rndv_receiver receiver;
        uint64_t peer_address; /* of the sender's buffer */
        struct list in_timed;
    } rndv;
    struct request_abort {
        enum abort_step step;
        /* Set only by an abort. */
        void *payload; /* a copy of its first frame's */
        struct timer timer;
    } abort;

    /* Set by whoever uses them. */
    struct outgoing first_frame; /* the path holds it while it has a `sent` */
    struct range buffer_range;
    struct list in_context; /* if that is a named one */
    union {
        struct {               /* receive.c */
            int64_t tag;       /* as it was posted, for when it must be posted again */
            size_t capacity;   /* likewise */
            void **allocation; /* where the caller finds the buffer, if the request `allocates` */
            struct list in_context; /* if it is from any rank */
        } receive;
        struct {                         /* unexpected.c */
            struct match_queues *queues; /* that hold the message */
            struct unexpected *message;
            struct wu_request *receive; /* that has matched the message meanwhile */
        } prefetch;
        struct { /* remote.c */
            struct wu_remote *remote;
            size_t offset, copied; /* in the region; and bytes so far, if that is mapped */
            struct list in_puts;
        } origin;
        struct list in_region; /* region.c */
        struct attach_wait attach;
        const char *error_text; /* of a generalized request */
    };
};

static inline struct wu_request *request_of(struct tag_entry *entry)
{
    return entry ? container_of(entry, struct wu_request, entry) : NULL;
}

/* A queue of receives, any of which may be cancelled. */
static inline void request_queue_init(struct tag_queue *queue)
{
    tag_queue_init_removable(queue, offsetof(struct wu_request, back_link) -
                                        offsetof(struct wu_request, entry));
}

/* ---- Starting ---- */

/* Leaves the tag and the order to the caller. */
static inline void request_init(struct wu_request *request, struct proto *proto,
                                struct channel *channel, enum request_kind kind, const void *buffer,
                                size_t length)
{
    request->proto = proto;
    request->channel = channel;
    request->kind = (uint8_t)kind;
    request->phase = PHASE_POSTED;
    request->context_id = CONTEXT_USER;
    request->is_detached = request->is_from_any = request->is_notify = request->allocates = false;
    request->buffer_is_indexed = request->buffer_is_special = false;
    request->error = 0;
    request->user_context = NULL;
    request->buffer.address = (uint8_t *)buffer;
    request->buffer.length = length;
}

/* For a request that has been given no memory yet. */
static inline void request_take_buffer(struct wu_request *request, struct buffer buffer)
{
    request->buffer = buffer;
    request->buffer_is_special = buffer.parts;
    if (buffer.parts)
        list_append(&request->proto->parts_in_use, &buffer.parts->in_use);
}

static inline struct match_context *request_context(const struct wu_request *request)
{
    return proto_context(request->proto, request->context_id);
}

/* Makes a request of CONTEXT_USER one of this context. Its status then has the peer's rank in that
 * context's job, and closing the context frees it. */
static inline void request_set_context(struct wu_request *request, struct match_context *context)
{
    request->context_id = context->id;
    if (UNLIKELY(context_is_named(context->id)))
        list_append(&context->requests, &request->in_context);
}

/* Gives it one hold, and adds it to its channel's requests. */
static inline void request_set_moving(struct wu_request *request, size_t size)
{
    if (request->channel)
        list_append(&request->channel->requests, &request->in_channel);
    else
        list_init(&request->in_channel);
    request->phase = PHASE_MOVING;
    if (LIKELY(!request->buffer_is_special))
        request->buffer.parts = NULL;
    request->size = size;
    request->holds = 1;
    request->on_end = NULL;
    request->on_abort = NULL;
    request->pushes = NULL;
    request->copy.resume = NULL;
    request->abort.step = ABORT_NONE;
    request->first_frame.sent = NULL;
    request->rndv.id = request->rndv.peer_id = 0;
    request->rndv.exposures = NULL;
    request->rndv.sender.step = RNDV_NOT_SENDING;
}

/* A request that is moving. NULL when out of memory, or if `channel` is. */
static inline struct wu_request *request_new(struct channel *channel, enum request_kind kind,
                                             const void *buffer, size_t length)
{
    struct wu_request *request = LIKELY(channel) ? pool_get(&channel->proto->requests) : NULL;

    if (UNLIKELY(!request))
        return NULL;
    request_init(request, channel->proto, channel, kind, buffer, length);
    request_set_moving(request, length);
    request->entry.tag = 0;
    return request;
}

/* Sends `first_frame`, with the start of the buffer as its payload. A hold is released once it has
 * gone. */
void request_send_first_frame(struct wu_request *request);

/* A request that ends when the rank leaves the context, or fails. */
int request_watch(struct match_context *context, int rank, struct wu_request **out);

/* ---- Ending ---- */

/* Takes it out of whatever it waits in. The path must hold no frame of it. */
void request_end(struct wu_request *request, int error);

/* The part of request_end that its caller sees. It lets go of the buffer. */
void request_conclude(struct wu_request *request, int error);

/* Discards the rest of a payload that is coming in for the request. */
void request_drop_input(struct wu_request *request);

static inline void request_release(struct wu_request *request)
{
    if (--request->holds == 0)
        request_end(request, request->error);
}

/* The last step of request_end, and all that a receive needs that was filled in one go. */
static inline void request_mark_ended(struct wu_request *request)
{
    struct proto *proto = request->proto;

    request->phase = PHASE_ENDED;
    worker_signal(proto->worker);
    request->ended_at = proto->ended_count++;
    if (LIKELY(request->channel))
        request->channel->uncollected++;
    if (UNLIKELY(request->is_detached))
        list_append(&request_context(request)->ended, &request->entry.link);
}

/* Ends a request with -ECANCELED, if it is posted. request_abort ends any. */
bool request_cancel(struct wu_request *request);

/* ---- Collecting ---- */

/* A condition for worker_wait. */
static inline bool request_has_ended(void *request)
{
    return ((struct wu_request *)request)->phase == PHASE_ENDED;
}

/* Frees a request that has ended, and returns its result, with a text. `status` may be NULL. */
int request_collect(struct wu_request *request, wu_status *status);

/* For request_report alone. */
void request_leave_context(struct wu_request *request, wu_status *status);

/* All of request_describe, for a request whose context has a fixed id. */
static inline void request_describe_fixed(struct proto *proto, const struct wu_request *request,
                                          wu_status *status)
{
    struct channel *channel = request->channel;

    if (status) { /* field by field, or the compiler clears it all first */
        status->error = request->error;
        status->rank = channel ? channel->peer->rank : WU_ANY_RANK;
        status->tag = request->entry.tag;
        status->size = request->size;
        status->context = request->user_context;
        status->reserved = 0;
    }
    if (LIKELY(channel))
        channel->uncollected--;
    proto->collected_count++;
}

static inline void request_describe(struct wu_request *request, wu_status *status)
{
    request_describe_fixed(request->proto, request, status);
    if (UNLIKELY(context_is_named(request->context_id)))
        request_leave_context(request, status);
}

/* As request_collect, for a request that has succeeded. */
static inline void request_report(struct wu_request *request, wu_status *status)
{
    request_describe(request, status);
    pool_put(&request->proto->requests, request);
}

/* Leaves it to wu_poll to collect. */
void request_detach(struct wu_request *request, void *user_context);

/* ---- Which memory is in use ---- */

/* Whether an unfinished request of the caller's has its buffer in this memory. */
bool requests_use_memory(struct proto *proto, const void *memory, size_t size);

void request_index_buffer(struct wu_request *request);

/* Call it when a request ends, or moves to another list. */
static inline void request_unindex_buffer(struct wu_request *request)
{
    if (LIKELY(!request->buffer_is_indexed))
        return;
    request->buffer_is_indexed = false;
    ranges_remove(&request->proto->buffers, &request->buffer_range);
}

#endif
