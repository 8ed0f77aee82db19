/* The other ranks, as this one knows them.
 *
 * A peer is a process: who it is, and whether it lives. Its control link is the authenticated
 * connection to it. Its paths, which are set up over that link, carry the data. A rank that is
 * never used costs only its published address and a null pointer. */
#ifndef WIREUP_PEER_PEER_H
#define WIREUP_PEER_PEER_H

#include "cm/cm.h"
#include "peer/local_address.h"
#include "peer/path_select.h"
#include "peer/reconnect.h"
#include "peer/simul_connect.h"
#include "transport/control_link.h"

struct bulk_path;

enum peer_state { PEER_IDLE, PEER_CONNECTING, PEER_CONNECTED, PEER_LEFT, PEER_FAILED, PEER_ABSENT };

struct peer {
    struct path
        *path; /* its first, which carries all ordered frames; NULL unless it is connected */
    struct bulk_paths *bulk;   /* its further paths; NULL until either rank has much to send */
    uint64_t first_path_bytes; /* of large transfers that this rank has sent on `path` */
    void *channel;             /* the protocol layer's */
    enum peer_state state;
    int rank;
    uint64_t incarnation;   /* as in its address; 0 for an absent rank */
    bool segment_on_demand; /* see peer_starts_on_link */
    int holds; /* while anything holds an attached peer, its number is not given to another */
    struct attached_peer *attached; /* attach.h; NULL for a rank */
    struct peers *peers;
    struct list in_use;

    /* Getting a control link: dial.c and link.c. */
    struct simul_connect connect;
    struct list links;         /* several only while both ranks dial at once */
    struct control_link *link; /* the chosen one */
    struct {
        struct dialer *dialer;
        struct timer timer;
        int64_t failing_since, started_at, pause;
        int64_t greeted_at; /* when the other rank's own dial last reached this one */
        int drops;
        struct purpose purpose;
    } dial;
    int links_lost; /* before the pair had a path */
    int64_t first_loss_at;
    struct reconnect reconnect;

    /* Getting a path: path_setup.c. */
    struct path_select select;
    struct path *candidate; /* the path on trial */
    char *skipped_network;  /* why the link is not on the best network, until there is a path */
    const struct control_link *skipped_on; /* the link that this is about */

    /* On the way to its end: peer.c and leave.c. */
    struct {
        struct timer timer;
        enum peer_state state;
        struct error failure;
    } loss;               /* the arguments for peer_end, while the paths quiesce */
    struct timer hang_up; /* after wu_forget, or wu_disconnect in a callback */
    int64_t hang_up_by;
    const char *hang_up_why;
    int64_t outage_seen_at; /* while this rank leaves */
    int64_t goodbye_at;     /* see peer_await_goodbye */
    uint64_t drain_until;   /* the link's `completed` when peers_drain began */
    bool said_goodbye;

    /* Once it has left or failed. */
    struct error failure;
    bool died;    /* it was connected, and went without our asking or its saying goodbye */
    bool hung_up; /* it gave up on this process, and said so */
    const char *last_transport, *last_method;
};

struct peer_events {
    /* Must set the path's events and owner. A negative errno, with a text, fails the peer. */
    int (*connected)(void *arg, struct peer *peer);
    /* What has arrived is about to be delivered, and nothing more can be asked of the rank. */
    void (*ending)(void *arg, struct peer *peer);
    /* The paths have closed, and `state` and `failure` say how. */
    void (*ended)(void *arg, struct peer *peer);
    /* Nothing more is to be sent to this attached peer or received from it. It may end later. */
    void (*forgotten)(void *arg, struct peer *peer);
    /* Frees what is kept for a forgotten peer that has ended. False if that is still needed. */
    bool (*release)(void *arg, struct peer *peer);
    /* A bulk path has come up, or has closed so that nothing more of it can land. */
    void (*bulk_changed)(struct bulk_path *bulk);
};

struct peers {
    struct peer **all; /* the ranks, and then the attached peers; it moves as it grows */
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
    struct attachments *attachments; /* attach.h; NULL until it is needed */
    struct conn_manager manager;
    struct list in_use;
    struct list lingering; /* see link_linger */
    int gone;              /* ranks that are absent, or have left or failed */
    bool leaving, warned_of_fallback, warned_of_network, met_silent_network, warned_of_move;
    int held_port;         /* see net/port_probe.h; -1 until a link leaves this host */
    uint64_t failed_links; /* a bit for each that a warning has named: see bulk_paths.c */
    struct loaded_transport {
        const struct transport *transport;
        struct error failure;
    } loaded[TRANSPORTS];
    void *texts; /* those that wu_peer_info has returned */
};

/* Runs the join, and starts accepting links. Call peers_close also after a failure. */
int peers_join(struct peers *peers, struct worker *worker, struct settings *settings,
               struct log *log, const struct boot_allgather *caller);

/* Leaving silently is for a process that exits without wu_leave. The other ranks see a death. No
 * frame is finished, since its buffer may be gone. */
enum leave_manner { LEAVE_WITH_GOODBYE, LEAVE_SILENTLY };

/* Waits for the sends that have ended to reach their hosts, and closes the paths. No event runs. */
int peers_leave(struct peers *peers, enum leave_manner manner);

/* Waits up to peer_timeout until the paths hold no send that has ended, and leaves them open. */
void peers_drain(struct peers *peers);
void peers_close(struct peers *peers);

bool peers_is_absent(const struct peers *peers, int rank);
bool peers_address(const struct peers *peers, int rank, struct peer_address *address);

/* What tells a process from every other, whatever number each of its peers has for it. */
uint64_t peers_incarnation(const struct peers *peers, int rank);

/* "rank 3 (n07)". Returns `text`. */
enum { PEER_NAME_MAX = PEER_HOST_MAX + 28 };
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

/* Whether it is from outside the job. Its number then means nothing to any other process. */
static inline bool peer_is_attached(const struct peer *peer)
{
    return peer->rank >= peer->peers->size;
}

/* Loads the transport's module if need be. An error's text is the reason. */
int peers_transport(struct peers *peers, int id, const struct transport **transport);

/* ---- Between the files of this folder. ---- */

/* peer.c */

/* For a peer that is all zeros but for its incarnation, `attached` and connect.is_lower. */
void peer_init(struct peer *peer, struct peers *peers, int rank);
void peer_free(struct peer *peer);

void peer_connected(struct peer *peer, struct path *path);

/* Both take the cause from the error text, and are not for use in a path's own callbacks. The first
 * ends the peer now. The second lets its paths quiesce first. */
void peer_end(struct peer *peer, enum peer_state state, int error);
void peer_lose(struct peer *peer, enum peer_state state, int error);

/* The candidate too. */
void peer_close_paths(struct peer *peer);

void peers_open_cm(struct peers *peers);

/* leave.c */

/* As peer_hang_up for a forgotten peer, which sees this process leave. It never waits. */
void peer_say_goodbye(struct peer *peer);

/* Whether closing a forgotten peer's link now could lose sends that have ended, or the goodbye. If
 * so, the peer ends but keeps its link, which can still be resumed, from the second of these calls
 * until the third. */
bool peer_goodbye_must_wait(const struct peer *peer);
void peer_await_goodbye(struct peer *peer);
void peer_end_goodbye(struct peer *peer);

/* Whether the peer has ended, but this connection would resume the link that it has kept. */
static inline bool peer_resumes_goodbye(const struct peer *peer, struct purpose purpose)
{
    return peer_is_gone(peer) && peer->link && purpose.kind == PURPOSE_RESUME;
}

/* dial.c */

void dial_schedule(struct peer *peer);
void dial_stop(struct peer *peer);

/* link.c */

extern const struct listener_events link_listener_events;

static inline struct control_link *link_at(struct list *node)
{
    return container_of(node, struct control_link, in_owner);
}

/* Takes over a connection that has passed the handshake. Returns its link, if it makes one. */
struct control_link *link_up(struct peer *peer, struct connection connection,
                             struct purpose purpose);

/* Gives an attached peer the link on which it came. */
void link_adopt(struct peer *peer, struct control_link *link);

/* Sends FRAME_HANG_UP with `lead` and the error text, which it leaves as it is. */
void links_hang_up(struct peer *peer, const char *lead, int code);

/* If closing the link now could lose sends that have ended, takes it from the peer and keeps it
 * open until the other rank closes it. */
void link_linger(struct peer *peer);

void links_close(struct peer *peer);

/* path_setup.c */

/* Readies peer->select, or starts it afresh. */
void path_setup_init(struct peer *peer);

/* Confirms the path of an attached peer that has been accepted. */
void path_setup_release(struct peer *peer);

struct path_params peer_path_params(struct peer *peer);

/* Whether the pair has no transport to select: it takes shm, whose first frames go on this link.
 * The end that accepted the link then sends CONFIRM, since it is the last to finish the handshake.
 */
static inline bool peer_starts_on_link(const struct peer *peer, const struct control_link *link)
{
    return peer->segment_on_demand && !link->is_tcp;
}

void path_setup_confirm_link(struct peer *peer);

/* At the lower rank, on the chosen link. */
void path_setup_start(struct peer *peer);
void path_setup_receive(struct peer *peer, enum frame_type type, struct reader payload, int fd);

/* This rank has just dialled the link, and a better network has failed: tells both ends why. */
void path_setup_note_skipped_network(struct peer *peer, const char *why);

/* The link has been chosen. */
void path_setup_tell_skipped_network(struct peer *peer);

/* destination.c */

/* False for an absent rank, or a malformed address. */
bool destination_find(const struct peers *peers, int rank, struct destination *destination);

/* False at the listener of an attached pair. */
bool destination_can_dial(const struct peer *peer);

/* Sets `self` and `rank`, for a dial to a rank or to an attached peer. */
void destination_name_ends(const struct peer *peer, struct dial *dial);

/* The addresses by which a join over TCP reached this rank are kept while that job lasts, for the
 * process's later joins. The last call gives all zeros if none are kept. */
void destination_share_own(const struct peers *peers);
void destination_unshare_own(const struct peers *peers);
struct join_addresses destination_shared_own(void);

#endif
