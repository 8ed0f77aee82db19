/* The table of peers. A rank that is never used costs its card and a null pointer. */
#ifndef WIREUP_PEER_PEER_H
#define WIREUP_PEER_PEER_H

#include "cm/cm.h"
#include "peer/local_address.h"
#include "peer/simul_connect.h"
#include "transport/control_link.h"
#include "transport/transport.h"

enum peer_state { PEER_IDLE, PEER_CONNECTING, PEER_CONNECTED, PEER_LEFT, PEER_FAILED, PEER_ABSENT };

struct peer {
    struct path *path; /* from the proposal on; usable while connected */
    void *channel;     /* the layer above's */
    enum peer_state state;
    int rank;
    struct peers *peers;
    struct list in_use;

    struct simul_connect connect;
    struct list links;         /* of streams */
    struct control_link *link; /* the chosen one */
    struct dialer *dialer;
    struct timer timer;
    struct timer hang_up; /* after wu_disconnect in a callback */
    int64_t hang_up_by;
    int64_t outage_seen_at; /* while this rank leaves */
    int64_t dial_since, dialled_at, pause, greeted_at;
    int64_t losing_since; /* links, before the pair has a path */
    int losses;
    int drops;
    struct choice {
        int proposal;    /* an index into the lower rank's transports */
        int tries;       /* of that one, before this */
        uint32_t serial; /* of the proposal, so that answers to an earlier one are known */
        bool accepted, has_more, own_proven, other_proven;
        bool fell;   /* RDMA was there to use, and failed */
        bool misled; /* because of a bad setting */
    } choice;
    char *refusals;        /* why not each better transport */
    char *skipped_network; /* why the link is not on the best one, until the transport is chosen */

    /* Once it has left or failed. */
    int error;
    char *why;
    bool died; /* it was connected, and went without our asking or its saying goodbye */
    bool lacked_descriptors, said_goodbye, must_hear;
    const char *last_transport;
    char *last_method;
};

struct peer_events {
    /* Set the path's events and owner. A negative errno, with a text, fails the peer. */
    int (*connected)(void *arg, struct peer *peer);
    /* What has arrived is about to be delivered, and nothing more can be asked of the rank. */
    void (*ending)(void *arg, struct peer *peer);
    /* The path has closed, and `state`, `error` and `why` say how. */
    void (*ended)(void *arg, struct peer *peer);
};

struct peers {
    struct peer **all;
    int rank, size;
    struct worker *worker;
    const struct settings *settings;
    const struct log *log;
    const struct peer_events *events;
    void *arg;

    struct table table;
    struct local_address local;
    struct identity identity;
    struct listener listener;
    struct conn_manager manager;
    struct list in_use;
    struct list lingering; /* streams of ranks that we have given up on */
    int gone;              /* ranks that are absent, or have left or failed */
    bool leaving, warned_of_fallback, warned_of_network, met_silent_network;
    struct loaded {
        const struct transport *transport;
        const char *why_not;
        int error;
    } loaded[TRANSPORTS];
    void *texts; /* those that wu_peer_info has returned */
};

/* Runs the join, and starts accepting links. Call peers_close also after a failure. */
int peers_join(struct peers *peers, struct worker *worker, struct settings *settings,
               struct log *log, const struct boot_allgather *caller);

/* Without a goodbye the other ranks see a death. That is for a process that is exiting, whose
 * buffers may be gone, so no frame is finished either. */
enum leave_manner { LEAVE_WITH_GOODBYE, LEAVE_SILENTLY };

/* Waits for the sends that have ended to reach their hosts, and closes the paths. No event runs. */
int peers_leave(struct peers *peers, enum leave_manner manner);
void peers_close(struct peers *peers);

bool peers_is_absent(const struct peers *peers, int rank);
bool peers_address(const struct peers *peers, int rank, struct peer_address *peer_address);

/* "rank 3 (n07)". Returns `text`. */
enum { PEER_NAME_MAX = PEER_HOST_MAX + 24 };
const char *peer_name(const struct peers *peers, int rank, char text[PEER_NAME_MAX]);

/* Makes the peer on first use. NULL when out of memory. */
struct peer *peers_get(struct peers *peers, int rank);

/* As wu_peer_info. */
const char *peers_info(struct peers *peers, int rank, const char *name);

/* A copy that stays valid until the job ends. NULL for an empty text. */
const char *peers_keep(struct peers *peers, const char *text);

/* Starts connecting, unless that has begun. */
void peer_want(struct peer *peer);

/* Gives up on the rank, and tells it so. `why` completes "because". It waits a moment, so as to
 * lose no send that has ended. Inside a callback it returns at once, and the peer ends in a later
 * pass. */
void peer_hang_up(struct peer *peer, const char *why);

/* For a peer that is gone: sets the error text, and returns the error. */
int peer_failure(const struct peer *peer);

static inline bool peer_is_gone(const struct peer *peer)
{
    return peer->state > PEER_CONNECTED;
}

/* ---- Between the files of this folder. ---- */

extern const struct listener_events link_listener_events;

/* Takes the cause from the error text. Not for use in a path's own callbacks. */
void peer_end(struct peer *peer, enum peer_state state, int error);
void peer_close_path(struct peer *peer);
void peer_connected(struct peer *peer);

void link_on_broken(struct path *path, void *keeper);

/* Sends FRAME_HANG_UP with the error text, which it leaves as it is. */
void link_say_why(struct peer *peer, const char *lead, int error);

/* Keeps the link open until the other rank closes it, if a reset could lose sends that have ended.
 */
void link_linger(struct peer *peer);

void link_close_all(struct peer *peer);

/* False for an absent rank, or a malformed card. */
bool destination_find(const struct peers *peers, int rank, struct destination *destination);

/* How this rank was reached in its join over TCP is kept, while that job lasts, for later joins of
 * the process. The last gives all zeros if nothing is kept. */
void destination_share_own(const struct peers *peers);
void destination_unshare_own(const struct peers *peers);
struct join_addresses destination_shared_own(void);

void dial_schedule(struct peer *peer);
void dial_stop(struct peer *peer);
void link_up(struct peer *peer, int fd);

void peers_open_cm(struct peers *peers);

/* Loads the transport's module if need be. An error's text is the reason. */
int peers_transport(struct peers *peers, int id, const struct transport **transport);

/* Choosing the transport, on the chosen link. The lower rank starts. */
void choice_start(struct peer *peer);
int choice_input(struct peer *peer, const struct frame *frame, struct reader payload, int fd);

/* This rank has just dialled the link, and a better network has failed: tells both ends why. */
void choice_note_skipped_network(struct peer *peer, const char *why);

#endif
