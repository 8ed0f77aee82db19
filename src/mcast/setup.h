/* A group while it opens. All ranks have every vote, so all take the same decisions. */
#ifndef WIREUP_MCAST_SETUP_H
#define WIREUP_MCAST_SETUP_H

#include "mcast/group.h"

enum { SETUP_RECORD_SIZE = 32, PROBE_MAX = 65536 };

struct group_setup {
    struct wu_group *group;
    struct collectives *collectives;
    uint8_t *records; /* every rank's, as last gathered */
    int64_t deadline;
    uint64_t seed;
    bool broken; /* a collective has failed, so nothing more can be agreed */
};

/* ---- vote.c ---- */

struct writer own_record(const struct group_setup *setup);
/* Collective. If any rank has an error, all return the first one, with its text. */
int gather_records(struct group_setup *setup, int error);
struct reader record_of(const struct group_setup *setup, int rank);

/* ---- probe.c ---- */

/* Collective. Marks the deaf, and lowers the group's `max_size` to what reaches the others. */
int probe_members(struct group_setup *setup);

#endif
