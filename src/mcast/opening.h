/* A group while it opens. All ranks have every vote, so all take the same decisions. */
#ifndef WIREUP_MCAST_OPENING_H
#define WIREUP_MCAST_OPENING_H

#include "mcast/group.h"

enum { VOTE_SIZE = 32, PROBE_MAX = 65536 };

struct opening {
    struct wu_group *group;
    struct collectives *collectives;
    uint8_t *votes; /* every rank's, as last gathered */
    int64_t deadline;
    uint64_t seed;
    bool broken; /* a collective has failed, so nothing more can be agreed */
};

/* ---- vote.c ---- */

struct writer vote_own(const struct opening *opening);
/* Collective. If any rank has an error, all return the first one, with its text. */
int votes_gather(struct opening *opening, int error);
struct reader vote_of(const struct opening *opening, int rank);

/* ---- probe.c ---- */

/* Collective. Marks the deaf, and lowers the group's `max_size` to what reaches the others. */
int probe_members(struct opening *opening);

#endif
