/* What the verbs and libfabric connection managers have in common: named clients, and a tie between
 * each and its namesake on another rank. The broker carries the handshake (dialogue.h) over the
 * control link and runs the client's callbacks. A driver makes the queue pairs or endpoints.
 *
 * Drivers live in modules, each with its own copy of this code and of base/. The copies work on the
 * job's structs, and reach the layers above through `broker_host` alone. */
#ifndef WIREUP_CM_BROKER_H
#define WIREUP_CM_BROKER_H

#include "cm/dialogue.h"
#include "transport/engine.h"
#include "util/address.h"
#include "util/secret.h"

#include <wireup/wireup.h>

enum {
    CLIENT_NAME_MAX = 63,
    TIE_NAME_SIZE = CLIENT_NAME_MAX + 17, /* with the driver's name in front */
    LETTER_MAX = 4096,                    /* of an offer, the details or a note */
    BROKER_ADDRESSES_MAX = 16,
    BROKER_RANK_NAME_MAX = 96,
};

struct broker;
struct tie;

/* Where a rank is, as far as choosing a route to it goes. */
struct whereabouts {
    char name[BROKER_RANK_NAME_MAX]; /* "rank 3 (n07)" */
    bool is_here;                    /* under this kernel */
    int address_count;
    struct address addresses[BROKER_ADDRESSES_MAX];
    struct address link; /* our end of its control link, if that is TCP; else zeros */
};

struct broker_host {
    /* Starts connecting. Returns 1 if the path is open, 0 if broker_rank_up or _gone will follow,
     * or the error of a rank that has gone. */
    int (*want)(struct broker *broker, int rank);
    void (*send)(struct broker *broker, int rank, enum word word, struct reader bytes);
    void (*locate)(struct broker *broker, int rank, struct whereabouts *whereabouts);
    /* A copy that stays valid until the job ends. NULL for an empty text. */
    const char *(*keep)(struct broker *broker, const char *text);
};

struct broker_requests {
    int (*add)(void *arg, int rank, struct list *waiters, wu_request **request);
    void (*end)(struct list *waiters, int error, const char *why);
};

struct broker {
    struct engine *engine;
    const struct settings *settings;
    const struct log *log;
    int rank, size;
    uint8_t job_secret[SECRET_SIZE]; /* the same on every rank; never send it */
    const struct broker_host *host;
    const struct broker_requests *requests;
    void *requests_arg;

    struct list clients, tenants;
    struct tie **ties; /* a chain for each rank; NULL until first needed */
    int depth;         /* of clients' callbacks */
};

/* What a module keeps for one job. They close in the reverse order of their making. */
struct tenant {
    struct list link;
    const void *key;
    void (*close)(struct tenant *tenant);
};

/* A negative errno, with a text, ends the tie at both ends. Only `offer`, `build` and `release` are
 * required. */
struct driver {
    const char *name;
    /* Begins a round: says what this end has. May set tie->state. */
    int (*offer)(struct tie *tie, struct writer *offer);
    /* Both offers are in. Call tie_built, now or later, once `prepare` may run. */
    int (*build)(struct tie *tie, struct reader offer);
    int (*note)(struct tie *tie, struct reader note);
    /* After `prepare`: what the other end needs for `link`. */
    int (*details)(struct tie *tie, struct writer *details);
    /* Both ends are prepared. Call tie_linked once this one can send and receive. */
    int (*link)(struct tie *tie, struct reader details);
    /* Just before the client's `connected`, and just before its `disconnected`. */
    void (*connected)(struct tie *tie);
    void (*halt)(struct tie *tie);
    /* Frees tie->state. This and `halt` run only if that was set. */
    void (*release)(struct tie *tie);
};

/* As in verbs.h and fabric.h. All are optional. */
struct client_calls {
    void *arg;
    int (*prepare)(void *arg, int rank, void *hello);
    void (*connected)(void *arg, int rank, const void *hello, size_t size);
    void (*disconnected)(void *arg, int rank, int error, const char *why);
    int (*progress)(void *arg, int *fd);
};

struct client {
    struct broker *broker;
    const struct driver *driver;
    void (*free)(struct client *client);
    char name[TIE_NAME_SIZE];
    bool is_own; /* a transport's: both ends connect, and several clients may share the name */
    bool started;
    struct client_calls calls;
    struct list link, ties;

    struct pump pump; /* runs `progress` */
    struct watch watch;
    struct timer nap, closer;
};

struct tie {
    struct client *client; /* NULL while only the other end has one */
    void *state;           /* the driver's */
    int rank;
    const char *method, *device, *reason; /* the driver sets these, with tie_keep */

    struct broker *broker;
    struct tie *next;
    struct list in_client;
    char name[TIE_NAME_SIZE];
    struct dialogue dialogue;
    struct letter *offer, *hello; /* the other end's */
    struct list to_self;
    struct list waiters, next_waiters;
    bool awaits_link, spoke, running, wanted_next, was_used;
    int error, their_error; /* once `error` is set, the round is about to end */
    char *why;
    struct timer step, grace;
};

/* ---- For the job. ---- */

/* The caller fills in the fields above `clients`. */
void broker_open(struct broker *broker);

/* Closes the user's clients, with no callback. */
void broker_stop(struct broker *broker);
void broker_close(struct broker *broker);

/* A negative errno, with a text, means that the rank broke the rules. */
int broker_input(struct broker *broker, int rank, unsigned word, struct reader bytes);
void broker_rank_up(struct broker *broker, int rank);
void broker_rank_gone(struct broker *broker, int rank, int error, const char *why);

/* ---- For modules. ---- */

struct tenant *broker_tenant(const struct broker *broker, const void *key);

/* `name` is NULL for a transport's own client. */
int client_open(struct client *client, struct broker *broker, const struct driver *driver,
                const char *name, void (*free)(struct client *));
void client_start(struct client *client, const struct client_calls *calls);

/* `request` may be NULL. */
int client_connect(struct client *client, int rank, wu_request **request);

/* Inside a callback these two take effect after it has returned. */
void client_disconnect(struct client *client, int rank);
void client_close(struct client *client);

/* NULL if there has been none. */
struct tie *client_tie(const struct client *client, int rank);

/* "state", "method", "reason" and "device". */
const char *client_info(const struct client *client, int rank, const char *name);

/* Bracket a callback that the driver runs itself. Pass to the second what the first returned. */
bool broker_call_begin(struct broker *broker);
void broker_call_end(struct broker *broker, bool token);

/* Turns a callback's negative result into the error that refuses the connection. */
int tie_refused(struct tie *tie, const char *callback, int result);

void tie_note(struct tie *tie, const struct writer *note);
void tie_built(struct tie *tie);
void tie_linked(struct tie *tie);

/* Ends the round soon, with the error text as the cause. Safe anywhere. */
void tie_fail(struct tie *tie, int error);

/* As tie_fail, for what the other end's going would cause too: the control link gets a moment to
 * bring the true cause. */
void tie_suspect(struct tie *tie);

/* Whether the client may see its lanes or its route. */
bool tie_is_prepared(const struct tie *tie);
const char *tie_keep(struct tie *tie, const char *text);

static inline bool tie_leads(const struct tie *tie)
{
    return tie->broker->rank <= tie->rank;
}

/* ---- Between the files of this folder. ---- */

struct tie *tie_find(const struct broker *broker, int rank, const char *name);
struct tie *tie_get(struct broker *broker, int rank, const char *name);
void tie_free(struct tie *tie);
void tie_want(struct tie *tie);

/* Takes the steps that are due, now or from the poller. */
void tie_run(struct tie *tie);
void tie_run_soon(struct tie *tie);
int tie_hear(struct tie *tie, unsigned word, struct reader bytes);

/* Ends the round on the next run. `their_error` is what the other end is told, or 0 for nothing. */
void tie_doom(struct tie *tie, int error, int their_error, const char *why);

#endif
