/* The members of a sub-job, as in an MPI group: which peer each of its ranks is. */
#ifndef WIREUP_PROTO_MEMBERS_H
#define WIREUP_PROTO_MEMBERS_H

#include "util/util.h"

struct members {
    int count;
    int *peers; /* for each rank, its index in peers->all */
    struct member {
        int peer, rank;
    } * sorted; /* by peer */
};

/* Makes room for `count` members. Fill in `peers`, and then call members_sort. Call members_free
 * also after a failure. */
int members_init(struct members *members, int count);

/* Returns a rank whose peer is also another rank's, or -1. */
int members_sort(struct members *members);

/* -1 if the peer is no member. */
int members_rank_of(const struct members *members, int peer);

void members_free(struct members *members);

#endif
