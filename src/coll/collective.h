/* Barrier, allgather and broadcast, in O(log N) rounds among the ranks that are present. */
#ifndef WIREUP_COLL_COLLECTIVE_H
#define WIREUP_COLL_COLLECTIVE_H

#include "proto/proto.h"

/* For messages that may outlive their collective. It is below every collective's own tag, so no
 * failure discards them. */
enum { UNSEQUENCED_TAG = 0 };

struct collectives {
    struct proto *proto;
    int64_t sequence; /* of the next one */
    int *members;     /* the ranks that are present; NULL if all are */
    int count, index; /* of the members, and of this rank among them */
    int error;        /* of the first that failed, with `why` */
    char *why;
};

int collectives_open(struct collectives *collectives, struct proto *proto);
void collectives_close(struct collectives *collectives);

/* Each rank's block lies in `all` between its offset and the next: offsets[rank] (size + 1 of
 * them), or rank * size if `offsets` is NULL. The caller has filled in its own. With no bytes it is
 * a barrier. */
int collective_allgather(struct collectives *collectives, const char *name, void *all, size_t size,
                         const size_t *offsets, int64_t deadline);

int collective_broadcast(struct collectives *collectives, int root, void *buffer, size_t size,
                         int64_t deadline);

/* Fails the next collective everywhere, with the present error text, because this rank cannot take
 * part. */
int collective_abort(struct collectives *collectives, const char *name, int error);

#endif
