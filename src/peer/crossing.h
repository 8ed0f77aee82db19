/* Leaves a pair exactly one control link, whoever dials and however often. It does no I/O.
 *
 * The lower rank keeps the first link that passes the handshake, and says so by speaking on it. The
 * higher rank holds every link until one speaks. A link that closes before the other rank has
 * spoken on it says nothing about that rank, so whoever wants a path dials again. */
#ifndef WIREUP_PEER_CROSSING_H
#define WIREUP_PEER_CROSSING_H

#include "util/util.h"

/* Set `is_lower` and zero the rest. */
struct crossing {
    bool is_lower;
    bool wanted;  /* an operation needs the path */
    bool dialing; /* a dial is running or due */
    bool chosen;
    bool heard; /* the other rank has spoken on the chosen link */
    bool over;
    int held; /* links that are not chosen */
};

/* Each event gives a set of these, to be done in this order. */
enum {
    CROSSING_STOP_DIAL = 1,
    CROSSING_DROP = 2,   /* close this link; no event follows for it */
    CROSSING_CHOOSE = 4, /* this is the link: close the others likewise */
    CROSSING_SPEAK = 8,
    CROSSING_DIAL = 16,
    CROSSING_FAIL = 32,
};

unsigned crossing_want(struct crossing *crossing);
unsigned crossing_dial_failed(struct crossing *crossing, bool for_good);

/* A link has passed the handshake. If we dialled it, that dial is over. */
unsigned crossing_link_up(struct crossing *crossing);
unsigned crossing_link_spoke(struct crossing *crossing);
unsigned crossing_link_down(struct crossing *crossing);

/* The rank has failed or left, for whatever cause. The caller closes everything. */
void crossing_end(struct crossing *crossing);

#endif
