/* The connection manager's core, which verbs and libfabric share.
 *
 * A client is a user of the manager: a program, through verbs.h or fabric.h, or one of the two RDMA
 * transports. It connects to the client of the same name on another rank. The manager runs the
 * handshake (handshake.h) over the control link, and calls the client's callbacks. The provider's
 * driver makes the queue pairs or endpoints.
 *
 * A connection can be made, closed and made again. Each such life is a round. */
#ifndef WIREUP_CM_CM_H
#define WIREUP_CM_CM_H

#include "cm/handshake.h"
#include "net/address.h"
#include "progress/worker.h"
#include "util/codec.h"
#include "util/error.h"
#include "util/log.h"
#include "util/pointers.h"
#include "util/secret.h"
#include "util/settings.h"

#include <wireup/wireup.h>

enum {
    CM_CLIENT_NAME_MAX = 63,
    CM_NAME_SIZE = CM_CLIENT_NAME_MAX + 17, /* with the driver's name in front */
    CM_MESSAGE_MAX = 8000,                  /* the body of a handshake message */
    CM_ADDRESSES_MAX = 16,
    CM_RANK_NAME_MAX = 96,
};

/* How long a failure of the data path waits for the control link to bring the true cause. */
#define EXPLANATION_GRACE (250 * MILLISECOND)

struct conn_manager;
struct cm_conn;

/* What a driver needs to know about a rank to choose a route to it. */
struct cm_location {
    char name[CM_RANK_NAME_MAX]; /* "rank 3 (n07)" */
    bool same_host;              /* it runs under this kernel */
    int address_count;
    struct address addresses[CM_ADDRESSES_MAX];
    struct address link; /* our end of its control link, if that is TCP; else zeros */
};

/* What the manager needs from the peer layer. */
struct cm_peer_ops {
    /* Starts connecting to the rank. Returns 1 if it is connected, 0 if cm_peer_connected or
     * cm_peer_lost will follow, or the error of a rank that has gone. */
    int (*want)(struct conn_manager *manager, int rank);
    void (*send)(struct conn_manager *manager, int rank, enum cm_message_type type,
                 struct reader bytes);
    void (*locate)(struct conn_manager *manager, int rank, struct cm_location *location);
    /* A copy that stays valid until the job ends. NULL for an empty text. */
    const char *(*keep)(struct conn_manager *manager, const char *text);
    bool (*is_lower)(struct conn_manager *manager, int rank); /* than this attached peer */
};

struct conn_manager {
    struct worker *worker;
    const struct settings *settings;
    const struct log *log;
    int rank, size;     /* numbers from `size` on are attached peers, which only transports see */
    int peers_expected; /* for sizing queues: `size`, and more if processes may attach */
    uint8_t job_secret[SECRET_SIZE]; /* the same on every rank; never send it */
    const struct cm_peer_ops *peer_ops;

    /* Ends the requests that wait for a connection; see cm_conn_await. */
    void (*end_requests)(struct list *requests, int error, const char *why);
    struct list clients, resources;
    struct pointers conns; /* a chain of cm_conn for each rank */
    int callback_depth;    /* how many clients' callbacks are running */
};

/* Something that a provider keeps until the job ends. The newest is closed first. */
struct cm_resource {
    struct list link;
    const void *key;
    void (*close)(struct cm_resource *resource);
};

/* The provider's part of a handshake, in the order of the calls. A negative errno, with a text,
 * ends the round at both ends. Only `offer`, `create` and `release` are required. */
struct cm_driver {
    const char *name;
    /* Writes what this end has to offer, and sets the connection's `state`. */
    int (*offer)(struct cm_conn *conn, struct writer *offer);
    /* Both offers are in: makes the QPs or the endpoint. Call cm_conn_created, now or later, once
     * the client's `prepare` may run. */
    int (*create)(struct cm_conn *conn);
    /* The other end's driver has called cm_conn_send_note. */
    int (*note)(struct cm_conn *conn, struct reader note);
    /* After `prepare`: writes what the other end needs for `activate`, such as QP numbers. */
    int (*details)(struct cm_conn *conn, struct writer *details);
    /* Both ends are prepared. Call cm_conn_activated once this one can send and receive. */
    int (*activate)(struct cm_conn *conn, struct reader details);
    /* Runs just before the client's `connected`. */
    void (*connected)(struct cm_conn *conn);
    /* If `state` was set, these run before and after the client's `disconnected`. The first stops
     * all transfers, and the second frees the state. */
    void (*halt)(struct cm_conn *conn);
    void (*release)(struct cm_conn *conn);
};

/* As in verbs.h and fabric.h. All are optional. */
struct cm_callbacks {
    void *arg;
    int (*prepare)(void *arg, int rank, void *hello);
    void (*connected)(void *arg, int rank, const void *hello, size_t size);
    void (*disconnected)(void *arg, int rank, int error, const char *why);
    int (*progress)(void *arg, int *fd);
};

struct cm_client {
    struct conn_manager *manager;
    const struct cm_driver *driver;
    void (*free)(struct cm_client *client);
    char name[CM_NAME_SIZE];
    bool is_internal; /* a transport's own: it accepts nothing, since both ends connect */
    bool started;
    struct cm_callbacks callbacks;
    struct list link, conns;

    struct poll_source hook; /* runs `progress` */
    struct watch watch;
    struct timer poll_timer, close_timer;
};

/* A client's connection to one rank. */
struct cm_conn {
    struct cm_client *client; /* NULL while only the other end has one */
    /* The client's at first. A driver may hand the rest of the round to another. */
    const struct cm_driver *driver;
    void *state; /* the driver's */
    int rank;
    const char *method, *device, *reason; /* the driver sets these, with cm_conn_keep_text */

    struct conn_manager *manager;
    struct cm_conn *next;
    struct list in_client;
    char name[CM_NAME_SIZE];
    struct cm_handshake handshake;
    struct cm_message *offer, *hello;  /* the other end's */
    struct list to_self;               /* messages in flight, if the other end is this rank */
    struct list waiters, next_waiters; /* requests that wait for this round, and for the next */
    bool awaits_link;                  /* the rank itself is not connected yet */
    bool offer_sent, running, was_used;
    bool wanted_next;     /* connect again once this round has ended */
    struct error failure; /* once its code is set, the round is about to end */
    int their_error;
    struct timer step, grace;
};

/* ---- For the job. ---- */

/* The caller fills in the fields up to `peer_ops`. */
void cm_open(struct conn_manager *manager);

/* Closes the user's clients, with no callback. */
void cm_close_user_clients(struct conn_manager *manager);
void cm_close(struct conn_manager *manager);

/* A negative errno, with a text, means that the rank broke the rules. */
int cm_receive(struct conn_manager *manager, int rank, unsigned type, struct reader bytes);
void cm_peer_connected(struct conn_manager *manager, int rank);
bool cm_has_conn(const struct conn_manager *manager, int rank);
void cm_peer_lost(struct conn_manager *manager, int rank, int error, const char *why);

/* Frees the connections of a peer that has been lost, before its number is given to another. */
void cm_peer_released(struct conn_manager *manager, int rank);

/* ---- For providers. ---- */

struct cm_resource *cm_find_resource(const struct conn_manager *manager, const void *key);

/* `name` is NULL for a transport's own client. */
int cm_client_open(struct cm_client *client, struct conn_manager *manager,
                   const struct cm_driver *driver, const char *name,
                   void (*free)(struct cm_client *));
void cm_client_start(struct cm_client *client, const struct cm_callbacks *callbacks);

int cm_client_connect(struct cm_client *client, int rank);

/* After cm_client_connect: keeps `request` on a list until the connection is made or has failed,
 * and then gives that list to `end`. */
void cm_conn_await(struct cm_conn *conn, struct list *request,
                   void (*end)(struct list *requests, int error, const char *why));

/* Inside a callback these two take effect after it has returned. */
void cm_client_disconnect(struct cm_client *client, int rank);
void cm_client_close(struct cm_client *client);

/* NULL if the client has never had a connection to that rank. */
struct cm_conn *cm_client_conn(const struct cm_client *client, int rank);

/* The value of "state", "method", "reason" or "device". */
const char *cm_client_info(const struct cm_client *client, int rank, const char *name);

/* Bracket a callback that the driver runs itself. */
void cm_callback_begin(struct conn_manager *manager);
void cm_callback_end(struct conn_manager *manager);

/* Turns a callback's negative result into the error that refuses the connection. */
int cm_conn_refused(struct cm_conn *conn, const char *callback, int result);

/* What the other end's `offer` wrote. Valid from `create` until the round ends. */
struct reader cm_conn_their_offer(const struct cm_conn *conn);

void cm_conn_send_note(struct cm_conn *conn, const struct writer *note);
void cm_conn_created(struct cm_conn *conn);
void cm_conn_activated(struct cm_conn *conn);

/* Ends the round soon, with the error text as the cause. Safe anywhere. */
void cm_conn_fail(struct cm_conn *conn, int error);

/* As cm_conn_fail, for an error that the other rank's death or disconnect would also cause. It
 * waits a moment, in case the control link brings that truer cause. */
void cm_conn_fail_after_grace(struct cm_conn *conn);

/* Whether `prepare` has begun, so that the client may see its lanes or its route. */
bool cm_conn_is_prepared(const struct cm_conn *conn);

/* A copy that stays valid until the job ends. */
const char *cm_conn_keep_text(struct cm_conn *conn, const char *text);

static inline struct cm_location cm_locate(struct conn_manager *manager, int rank)
{
    struct cm_location location;

    manager->peer_ops->locate(manager, rank, &location);
    return location;
}

/* Whether this end has the lower rank, and so makes the choices that only one end can make. */
static inline bool cm_conn_is_lower(const struct cm_conn *conn)
{
    struct conn_manager *manager = conn->manager;

    return conn->rank < manager->size ? manager->rank <= conn->rank
                                      : manager->peer_ops->is_lower(manager, conn->rank);
}

/* ---- Between the files of this folder. ---- */

void cm_conn_free(struct cm_conn *conn);
void cm_conn_request(struct cm_conn *conn);

/* Takes the steps that are due, now or from the poller. */
void cm_conn_run(struct cm_conn *conn);
void cm_conn_run_soon(struct cm_conn *conn);
int cm_conn_receive(struct cm_conn *conn, unsigned type, struct reader bytes);

/* As cm_conn_fail, with `their_error` for the other end, or 0 to tell it nothing. */
void cm_conn_abort(struct cm_conn *conn, int error, int their_error);

#endif
