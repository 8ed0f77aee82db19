/* Finds a peer's control link a new connection when it has lost one, or that has fallen silent, and
 * decides when the peer is dead or unreachable instead. transport/stream.h does the rest. */
#ifndef WIREUP_PEER_RECONNECT_H
#define WIREUP_PEER_RECONNECT_H

#include "net/dialer.h"
#include "net/port_probe.h"
#include "transport/control_link.h"

struct peer;

/* All zeros at first. Times are of clock_now. */
struct reconnect {
    struct dialer *dialer;
    struct timer timer;
    int64_t pause, started_at; /* before the next dial; of the last */
    uint32_t number;           /* of the connection being dialled */
    int best_priority;         /* among the peer's addresses */
    bool dials_last_address;   /* alone, to learn whether the process still listens */

    /* An outage lasts until the link flows again. */
    int64_t deadline; /* 0 outside one */
    int64_t refused_at;
    int refusals; /* dials refused since `refused_at` */
    int dials;
    struct port_probe probe;
    bool port_is_closed; /* at the last address, so the next dial decides */

    /* Outages in a row, between which nothing was acknowledged. */
    int setbacks;
    int64_t first_setback_at;
    uint64_t acknowledged_then;

    /* Going back to a better network. */
    bool is_below_best; /* this end has dialled the connection, and it is not on the best */
    int priority;       /* of that connection */
    int64_t return_pause, last_outage_at;
};

/* The link's `changed`. */
void reconnect_on_change(struct control_link *link);

/* The peer's link has been chosen. */
void reconnect_prepare(struct peer *peer);

/* Takes over a connection that is to resume the peer's link. Returns whether it is used. */
bool reconnect_adopt(struct peer *peer, struct connection connection, uint32_t number);

void reconnect_stop(struct peer *peer);

#endif
