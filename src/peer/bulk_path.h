/* A bulk path is a further path to a peer: a TCP connection or a QP. It carries only fragments of
 * large transfers, and only from its owner, so the two ranks never compete to open one. It can fail
 * while the peer lives. These frames on the control link open and close it:
 *
 *   BULK_OPEN     owner: asks the other rank to connect its QP, or to dial. An owner that dials
 *                 needs none, since its hello has the path's number
 *   BULK_CLOSE    owner: it has given the path up
 *   BULK_CLOSED   other rank: its end is closed, whether it was asked or not
 *
 * BULK_CLOSED is a fence. It follows the acknowledgement of every fragment that arrived, and after
 * it nothing more can land. Only then does the owner send the rest again, so no fragment comes
 * twice. */
#ifndef WIREUP_PEER_BULK_PATH_H
#define WIREUP_PEER_BULK_PATH_H

#include "peer/networks.h"
#include "transport/control_link.h"

enum bulk_state {
    BULK_CLOSED,
    BULK_OPENING,
    BULK_UP,
    BULK_RETIRING, /* it is not needed, and closes once its fragments are acknowledged */
    BULK_CLOSING,  /* the owner awaits BULK_CLOSED */
};

struct bulk_path {
    struct peer *peer;
    enum bulk_state state;
    int slot; /* from 1, since 0 stands for the pair's first path */
    bool is_own;
    uint32_t number; /* its slot, its owner, and how often that slot has been used */
    int network;     /* of an own one: its place in the peer's list */
    struct path *path;
    struct control_link *link; /* under a TCP path */
    struct dialer *dialer;
    uint64_t bytes;

    /* The protocol layer's. */
    int fragments;                /* in flight on an own one */
    struct wu_request *receiving; /* whose fragment is coming in */
    size_t receiving_size;

    bool was_up, other_has_closed;
    struct error failure; /* why it is closing; no code if it has retired */
    struct timer step;
};

static inline int bulk_slot_of(uint64_t number)
{
    return (int)((number >> 1) % PATHS_MAX);
}

/* `tries` counts earlier attempts, so that each differs. */
void bulk_path_open(struct bulk_path *bulk, const struct network *network, int tries);

/* Closes it soon. With an error, the error text says why. Safe anywhere. */
void bulk_path_end(struct bulk_path *bulk, int error);

/* With reconnect=off, one that has carried data is treated as the first path is: it may be silent
 * for peer_timeout, and its failure is the pair's. */
bool bulk_path_is_essential(const struct bulk_path *bulk);

/* Closes it now, and tells nobody. */
void bulk_path_release(struct bulk_path *bulk);

/* One of the three frames has come. A negative errno, with a text, breaks the control link. */
int bulk_path_receive(struct peer *peer, const struct frame *frame, struct reader payload);

/* Takes over a connection whose hello had PURPOSE_BULK. */
void bulk_path_accept(struct peer *peer, struct connection connection, uint32_t number);

#endif
