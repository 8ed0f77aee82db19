/* Tagged messages and requests, the same over every transport. */
#ifndef WIREUP_PROTO_PROTO_H
#define WIREUP_PROTO_PROTO_H

#include "peer/peer.h"
#include "proto/credit.h"
#include "proto/tag_queue.h"
#include "util/handles.h"
#include "util/pool.h"
#include "util/ranges.h"

#include <wireup/wireup.h>

/* Tags in different spaces never match. A collective's tag is its sequence number. */
enum space { CONTEXT_USER, CONTEXT_COLLECTIVE, SPACES };

enum request_kind {
    REQUEST_SEND,
    REQUEST_RECEIVE,
    REQUEST_WATCH,
    REQUEST_PUT,
    REQUEST_GET,
    REQUEST_CM_CONNECT, /* a connection manager's; `buffer` is the text of its error */
    /* From here on they are the library's own, and free themselves. */
    REQUEST_FETCH,  /* receives a small message into the queue, so that its sender need not wait */
    REQUEST_ABSORB, /* the target's end of a put */
    REQUEST_SERVE,  /* the target's end of a get */
};

enum request_phase {
    PHASE_WAITING, /* in its channel's `waiting`: for the path, or behind a notify */
    PHASE_POSTED,  /* in a tag queue, or a watch */
    PHASE_MOVING,
    PHASE_ENDED,
};

struct wu_request {
    struct tag_entry node;       /* its link also serves `waiting`, and the list of ended ones */
    struct tag_entry *back_link; /* belongs to the tag queue */
    struct list in_channel;      /* until it ends, unless it is in a tag queue */
    struct proto *proto;
    struct channel *channel; /* NULL for a receive from any rank that has not matched */
    uint8_t kind, phase, space;
    bool detached, from_any;
    bool buffer_is_indexed;   /* in the messenger's `buffers` */
    bool has_numbered_pull;   /* a receive that could finish alone: see takeover.c */
    bool awaits_confirmation; /* the send at the other end of one */
    int error;
    int holds;         /* while moving: it ends when nothing holds it */
    uint32_t id;       /* on the wire; 0 until it needs one */
    uint8_t *buffer;   /* NULL discards */
    size_t capacity;   /* of the buffer; once matched, what is to be moved */
    size_t size;       /* of the message */
    uint64_t order;    /* among receives, or among the operations on a remote */
    uint64_t ended_at; /* among all that have ended */
    void *context;
    struct wu_remote *remote;
    struct mem_reg *pin; /* of the buffer, while another rank may write it */
    struct outgoing out; /* its first frame */

    /* For a receive from any rank. */
    int64_t asked_tag;
    size_t asked_capacity;
    struct list in_any_rank;

    /* For a transfer in parts. */
    uint32_t their_id;
    size_t left;             /* bytes yet to come, or yet to be asked for */
    struct list in_region;   /* or in its remote's puts */
    struct arrival *arrival; /* that a fetch fills */
    struct wu_request *heir; /* the receive that matched that arrival meanwhile */
    struct parcel *parcel;   /* that is sending its payload */

    struct range buffer_range; /* under `buffer_is_indexed` */

    /* Under `has_numbered_pull`. */
    uint64_t pull;
    uint64_t their_address; /* of the message; 0 once reading it has failed */
    struct list in_pulls;
};

/* All that this layer keeps for one rank. */
struct channel {
    struct path *path; /* while it is connected */
    struct peer *peer;
    struct proto *proto;
    struct credit credit;
    size_t inject_max, eager_max, max_transfer;
    struct list waiting, requests;
    struct inflow { /* where the frame that is coming in goes: one of these, or neither */
        struct wu_request *request;
        struct arrival *arrival;
        size_t length;
        uint8_t type, space;
    } inflow;
    struct tag_queue posted[SPACES], queued[SPACES], lost;
    bool offered;           /* a small message may be queued without its payload */
    bool is_resuming;       /* inside send_resume */
    struct list has_queued; /* in the messenger's, while user messages are queued */
    struct list link;
    struct list unreported; /* in the messenger's `deaths` */
    struct {
        struct list requests; /* that this rank could finish alone, oldest first */
        struct list link;     /* in the messenger's `pulling`, while there are any */
        uint64_t count;       /* ever numbered */
        uint64_t first_live;  /* the answers to earlier ones are dropped */
        bool advanced;        /* an answer has come since the last look */
        bool sender_is_away;  /* it has made no offer since it last stalled */
    } pulls;
};

enum { PAYLOAD_POOLS = 5 };

struct proto {
    struct worker *worker;
    struct peers *peers;
    struct pool requests, arrivals, parcels, errands, payloads[PAYLOAD_POOLS];
    struct tag_queue posted; /* receives from any rank that have not matched */
    struct list any_rank;    /* those, and the ones that have matched, in the order of posting */
    bool must_repost;        /* one of those has lost the sender that it had matched */
    uint64_t order;
    uint32_t arrival_order;
    bool probing; /* a message that is queued is news */
    struct list channels, has_queued, deaths;
    struct list ended;                     /* detached requests that wu_poll has yet to report */
    uint64_t ended_count, collected_count; /* of the caller's requests, ever */
    struct {                               /* since the last proto_take_changes */
        uint64_t ended_count;              /* as it was then */
        bool queued, peer_changed;
    } changes;
    struct list pulling; /* channels */
    struct timer stall_timer;
    struct handles ids, regions, remotes;
    struct ranges region_ranges;
    struct ranges buffers;    /* of the requests that were unfinished when a region last closed */
    struct tag_queue windows; /* remotes that have one, by their secret */
    int64_t revoked_from;     /* the first collective that has failed, or INT64_MAX */
    int culprit;
};

void proto_open(struct proto *proto, struct worker *worker, struct peers *peers);

/* Stop it before peers_leave, so that it sends no more, and close it before peers_close. */
void proto_stop(struct proto *proto);
void proto_close(struct proto *proto);

/* These start an operation. They fail only for lack of memory: any other error ends the request. */
int proto_send(struct proto *proto, int rank, enum space space, int64_t tag, const void *data,
               size_t size, struct wu_request **out);
int proto_receive(struct proto *proto, int rank, enum space space, int64_t tag, void *buffer,
                  size_t capacity, struct wu_request **out);
int proto_watch(struct proto *proto, int rank, struct wu_request **out);

/* Returns 1 and fills in `status` if a receive would match now, 0 if not, or an error. */
int proto_probe(struct proto *proto, int rank, int64_t tag, wu_status *status);

/* Whether a send from this rank to itself would have to wait for a receive that is not posted. */
bool proto_self_send_would_block(struct proto *proto, int64_t tag, size_t size);

/* For a receive from any rank: -ECONNRESET once for each death, else 0. */
int proto_report_death(struct proto *proto, wu_status *status);

/* Whether, since the last call of this, something has happened that the caller can learn only by
 * asking again: a message was queued, a request ended, or a rank connected or went. */
bool proto_take_changes(struct proto *proto);

/* Fails every collective from number `first` on, here and at every rank that could wait for us. */
void message_revoke(struct proto *proto, int64_t first, int culprit);

/* Frees a request that has ended, and returns its result, with a text. `status` may be NULL. */
int request_collect(struct wu_request *request, wu_status *status);

/* Ends a request with -ECANCELED, if it has had no effect yet. */
bool request_cancel(struct wu_request *request);

/* Frees a request whose time has run out, breaking its path if it had begun. Returns its result,
 * or -ETIMEDOUT with a text. */
int request_give_up(struct wu_request *request, wu_status *status);

void request_detach(struct wu_request *request, void *context);

/* A request that ends when a client of the connection manager has connected, or has failed to. */
int request_await_conn(struct proto *proto, struct cm_conn *conn, struct wu_request **out);

#endif
