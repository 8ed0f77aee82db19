/* The state machine that leaves a pair exactly one control link, even if both ranks dial at once or
 * dial again. It does no I/O.
 *
 * The lower rank keeps the first link that passes the handshake, and says so by sending on it. The
 * higher rank holds every link until a frame comes on one. A link that closes before any frame has
 * come says nothing about the other rank, so whoever wants a path dials again.
 *
 * A lower rank that dials has chosen by the time it sends its proof, so a caller may count that
 * proof as a frame. */
#ifndef WIREUP_PEER_SIMUL_CONNECT_H
#define WIREUP_PEER_SIMUL_CONNECT_H

#include "util/util.h"

/* Set `is_lower` and zero the rest. */
struct simul_connect {
    bool is_lower;
    bool wanted;  /* an operation needs the path */
    bool dialing; /* a dial is running or due */
    bool chosen;
    bool has_received; /* a frame has come on the chosen link */
    bool over;
    int held; /* links that are not chosen */
};

/* Each event gives a set of these, to be done in this order. */
enum {
    SIMUL_STOP_DIAL = 1,
    SIMUL_DROP = 2,       /* close this link; no event follows for it */
    SIMUL_CHOOSE = 4,     /* this is the link: close the others likewise */
    SIMUL_SEND_FIRST = 8, /* send the first frame on it */
    SIMUL_DIAL = 16,
    SIMUL_FAIL = 32,
};

unsigned simul_connect_want(struct simul_connect *connect);
unsigned simul_connect_dial_failed(struct simul_connect *connect, bool for_good);

/* A link has passed the handshake. If we dialled it, that dial is over. */
unsigned simul_connect_link_up(struct simul_connect *connect);
unsigned simul_connect_frame_came(struct simul_connect *connect);
unsigned simul_connect_link_down(struct simul_connect *connect);

/* The rank has failed or left, for whatever cause. The caller closes everything. */
void simul_connect_end(struct simul_connect *connect);

#endif
