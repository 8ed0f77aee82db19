/* What the verbs and libfabric connection managers have in common: named clients, and a tie between
 * each and its namesake on another rank. The broker carries the handshake (dialogue.h) over the
 * control link and runs the client's callbacks. A driver makes the queue pairs or endpoints.
 *
 * Drivers live in modules, each with its own copy of this code and of base/. The copies work on the
 * job's structs, and reach the layers above through `cm_peer_ops` alone. */
#ifndef WIREUP_CM_CM_H
#define WIREUP_CM_CM_H

#include "cm/handshake.h"
#include "transport/engine.h"
#include "util/address.h"
#include "util/secret.h"

#include <wireup/wireup.h>

enum {
    CM_CLIENT_NAME_MAX = 63,
    CM_NAME_SIZE = CM_CLIENT_NAME_MAX + 17, /* with the driver's name in front */
    CM_MESSAGE_MAX = 4096,                  /* of an offer, the details or a note */
    CM_ADDRESSES_MAX = 16,
    CM_RANK_NAME_MAX = 96,
};

struct conn_manager;
struct cm_conn;

/* Where a rank is, as far as choosing a route to it goes. */
struct cm_location {
    char name[CM_RANK_NAME_MAX]; /* "rank 3 (n07)" */
    bool same_host;              /* under this kernel */
    int address_count;
    struct address addresses[CM_ADDRESSES_MAX];
    struct address link; /* our end of its control link, if that is TCP; else zeros */
};

struct cm_peer_ops {
    /* Starts connecting. Returns 1 if the path is open, 0 if cm_peer_connected or _gone will
     * follow, or the error of a rank that has gone. */
    int (*want)(struct conn_manager *manager, int rank);
    void (*send)(struct conn_manager *manager, int rank, enum cm_message_type type,
                 struct reader bytes);
    void (*locate)(struct conn_manager *manager, int rank, struct cm_location *location);
    /* A copy that stays valid until the job ends. NULL for an empty text. */
    const char *(*keep)(struct conn_manager *manager, const char *text);
};

struct broker_requests {
    int (*add)(void *arg, int rank, struct list *waiters, wu_request **request);
    void (*end)(struct list *waiters, int error, const char *why);
};

struct conn_manager {
    struct engine *engine;
    const struct settings *settings;
    const struct log *log;
    int rank, size;
    uint8_t job_secret[SECRET_SIZE]; /* the same on every rank; never send it */
    const struct cm_peer_ops *peer_ops;
    const struct broker_requests *requests;
    void *requests_arg;

    struct list clients, resources;
    struct cm_conn **conns; /* a chain for each rank; NULL until first needed */
    int callback_depth;     /* of clients' callbacks */
};

/* What a module keeps for one job. They close in the reverse order of their making. */
struct cm_resource {
    struct list link;
    const void *key;
    void (*close)(struct cm_resource *resource);
};

/* A negative errno, with a text, ends the tie at both ends. Only `offer`, `build` and `release` are
 * required. */
struct cm_driver {
    const char *name;
    /* Begins a round: says what this end has. May set tie->state. */
    int (*offer)(struct cm_conn *conn, struct writer *offer);
    /* Both offers are in. Call cm_conn_created, now or later, once `prepare` may run. */
    int (*build)(struct cm_conn *conn, struct reader offer);
    int (*note)(struct cm_conn *conn, struct reader note);
    /* After `prepare`: what the other end needs for `link`. */
    int (*details)(struct cm_conn *conn, struct writer *details);
    /* Both ends are prepared. Call cm_conn_activated once this one can send and receive. */
    int (*link)(struct cm_conn *conn, struct reader details);
    /* Just before the client's `connected`, and just before its `disconnected`. */
    void (*connected)(struct cm_conn *conn);
    void (*halt)(struct cm_conn *conn);
    /* Frees tie->state. This and `halt` run only if that was set. */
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
    bool is_internal; /* a transport's: both ends connect, and several clients may share the name */
    bool started;
    struct cm_callbacks callbacks;
    struct list link, conns;

    struct pump pump; /* runs `progress` */
    struct watch watch;
    struct timer poll_timer, close_timer;
};

struct cm_conn {
    struct cm_client *client; /* NULL while only the other end has one */
    void *state;              /* the driver's */
    int rank;
    const char *method, *device, *reason; /* the driver sets these, with cm_conn_keep_text */

    struct conn_manager *manager;
    struct cm_conn *next;
    struct list in_client;
    char name[CM_NAME_SIZE];
    struct cm_handshake handshake;
    struct cm_message *offer, *hello; /* the other end's */
    struct list to_self;
    struct list waiters, next_waiters;
    bool awaits_link, offer_sent, running, wanted_next, was_used;
    int error, their_error; /* once `error` is set, the round is about to end */
    char *why;
    struct timer step, grace;
};

/* ---- For the job. ---- */

/* The caller fills in the fields above `clients`. */
void cm_open(struct conn_manager *manager);

/* Closes the user's clients, with no callback. */
void cm_close_user_clients(struct conn_manager *manager);
void cm_close(struct conn_manager *manager);

/* A negative errno, with a text, means that the rank broke the rules. */
int cm_receive(struct conn_manager *manager, int rank, unsigned type, struct reader bytes);
void cm_peer_connected(struct conn_manager *manager, int rank);
void cm_peer_lost(struct conn_manager *manager, int rank, int error, const char *why);

/* ---- For modules. ---- */

struct cm_resource *cm_find_resource(const struct conn_manager *manager, const void *key);

/* `name` is NULL for a transport's own client. */
int cm_client_open(struct cm_client *client, struct conn_manager *manager,
                   const struct cm_driver *driver, const char *name,
                   void (*free)(struct cm_client *));
void cm_client_start(struct cm_client *client, const struct cm_callbacks *callbacks);

/* `request` may be NULL. */
int cm_client_connect(struct cm_client *client, int rank, wu_request **request);

/* Inside a callback these two take effect after it has returned. */
void cm_client_disconnect(struct cm_client *client, int rank);
void cm_client_close(struct cm_client *client);

/* NULL if there has been none. */
struct cm_conn *cm_client_conn(const struct cm_client *client, int rank);

/* "state", "method", "reason" and "device". */
const char *cm_client_info(const struct cm_client *client, int rank, const char *name);

/* Bracket a callback that the driver runs itself. Pass to the second what the first returned. */
bool cm_callback_begin(struct conn_manager *manager);
void cm_callback_end(struct conn_manager *manager, bool token);

/* Turns a callback's negative result into the error that refuses the connection. */
int cm_conn_refused(struct cm_conn *conn, const char *callback, int result);

void cm_conn_send_note(struct cm_conn *conn, const struct writer *note);
void cm_conn_created(struct cm_conn *conn);
void cm_conn_activated(struct cm_conn *conn);

/* Ends the round soon, with the error text as the cause. Safe anywhere. */
void cm_conn_fail(struct cm_conn *conn, int error);

/* As cm_conn_fail, for what the other end's going would cause too: the control link gets a moment
 * to bring the true cause. */
void cm_conn_fail_after_grace(struct cm_conn *conn);

/* Whether the client may see its lanes or its route. */
bool cm_conn_is_prepared(const struct cm_conn *conn);
const char *cm_conn_keep_text(struct cm_conn *conn, const char *text);

static inline bool cm_conn_is_lower(const struct cm_conn *conn)
{
    return conn->manager->rank <= conn->rank;
}

/* ---- Between the files of this folder. ---- */

struct cm_conn *cm_conn_find(const struct conn_manager *manager, int rank, const char *name);
struct cm_conn *cm_conn_get(struct conn_manager *manager, int rank, const char *name);
void cm_conn_free(struct cm_conn *conn);
void cm_conn_request(struct cm_conn *conn);

/* Takes the steps that are due, now or from the poller. */
void cm_conn_run(struct cm_conn *conn);
void cm_conn_run_soon(struct cm_conn *conn);
int cm_conn_receive(struct cm_conn *conn, unsigned type, struct reader bytes);

/* Ends the round on the next run. `their_error` is what the other end is told, or 0 for nothing. */
void cm_conn_abort(struct cm_conn *conn, int error, int their_error, const char *why);

#endif
