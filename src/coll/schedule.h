/* The steps that one member takes in a reduction. It does no I/O.
 *
 * The members of each host reduce up a binomial tree to the first of them, which is its leader. The
 * leaders reduce among themselves, and the result goes back down the trees. If there is only one
 * host, every member is a leader. */
#ifndef WIREUP_COLL_SCHEDULE_H
#define WIREUP_COLL_SCHEDULE_H

#include "util/util.h"

enum { NO_MEMBER = -1 };

enum schedule_kind {
    /* How the leaders reduce. In the first two, those beyond a power of two join another's tree. */
    DOUBLING, /* recursive doubling: log N exchanges of all the data */
    HALVING,  /* reduce-scatter by recursive halving, then allgather by recursive doubling */
    RING,     /* reduce-scatter and then allgather, round a ring */

    /* Reduce-scatter alone, round a ring of all members, host by host. Block i is member i's. */
    SCATTERING,
    SCHEDULE_KINDS
};

/* Blocks, into which the data is cut evenly. */
struct span {
    int first, count;
};

/* A send and a receive, either of which may be missing. Both end before the next step begins. A
 * member has its input, which it only reads, and a result, to which it receives. */
struct step {
    int to, from; /* members, or NO_MEMBER */
    struct span sent, received;
    bool sends_input;    /* and not the result so far */
    bool combines;       /* what is received; otherwise that is the result */
    bool combines_input; /* with the input, and not with the result so far */
    bool is_to_this_host, is_from_this_host;
};

struct schedule {
    int blocks, count;
    struct step steps[];
};

/* Where the members are. */
struct topology {
    int count, index; /* of the members, and of this one */
    int hosts, leaders;
    int *order;  /* the members, host by host. Hosts are in the order of their first members */
    int *starts; /* where each host begins in `order`, and then `count` */
    int host, position; /* this member's host, and its place in `order` */
    struct schedule *schedules[SCHEDULE_KINDS];
};

/* Members with equal keys are on one host. The DOUBLING schedule is made at once. */
int topology_open(struct topology *topology, const uint64_t *keys, int count, int index);
void topology_close(struct topology *topology);

/* Makes it at the first call. NULL when out of memory. */
const struct schedule *topology_schedule(struct topology *topology, enum schedule_kind kind);

#endif
