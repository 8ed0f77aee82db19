/* Accepts connections and hands over those that pass the handshake. Connections that do not
 * hold the key cost a bounded number of descriptors, and delay no other. */
#ifndef WIREUP_NET_LISTENER_H
#define WIREUP_NET_LISTENER_H

#include "net/connection.h"
#include "net/handshake.h"
#include "progress/poller.h"
#include "util/error.h"
#include "util/log.h"

enum { LISTENER_SOCKETS_MAX = 34, LISTENER_PENDING_MAX = 256 };

struct listener;

/* What a hello says of its dialler. */
struct caller {
    int rank;
    uint32_t incarnation;
    struct purpose purpose;
};

struct listener_events {
    /* Optional: decides on a hello. It was signed with the key, but may be a replay. */
    enum hello_status (*greeted)(struct listener *listener, struct caller caller);
    /* Takes over the connection. Must not close the listener. */
    void (*accepted)(struct listener *listener, struct connection connection, struct caller caller);
    /* Optional: whether to send a hello with PURPOSE_REFERABLE elsewhere. It may be a replay. */
    bool (*refers)(struct listener *listener, int fd, uint8_t referral[REFERRAL_SIZE]);
};

struct listener {
    struct poller *poller;
    const struct log *log;
    const struct identity *self;
    const struct listener_events *events;
    int64_t peer_timeout;
    bool keeps_in_poller; /* see `left_in` of struct connection */
    /* For diallers that wait without limit: it closes if it can accept none for `peer_timeout`. */
    bool gives_up;
    /* Set the fields above, and call listener_open. */
    struct listening_socket {
        struct watch watch;
        struct listener *listener;
    } sockets[LISTENER_SOCKETS_MAX];
    int socket_count;
    struct list awaiting_hello, awaiting_proof; /* handshakes under way, oldest first */
    int pending, pending_max;
    int64_t hello_timeout; /* how long a new connection has to send its hello */
    struct timer pause;
    int64_t failures; /* of accept, in a row */
    int spare_fd; /* given up for a moment, to tell a dialler that we have no other descriptor */
    bool warned;
    int wrong_keys, wrong_releases; /* diallers refused so far */
    uint32_t last_wrong_release;
    struct error encryption_refusal; /* why the last dialler was refused over encryption */
};

int listener_open(struct listener *listener);

/* Harmless on a listener that is all zeros, or closed. */
void listener_close(struct listener *listener);

/* Takes over a listening socket, also on failure. */
int listener_add(struct listener *listener, int fd);

/* Takes over a connection that came some other way. */
void listener_take(struct listener *listener, int fd);

#endif
