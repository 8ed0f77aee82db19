/* Collectives among the members of one job. Calls queue in the order in which they were made, and
 * the worker's passes run them one after another. op.h is for writing one.
 *
 * A member's index is its place among the members, and is the same in every process. Algorithms and
 * messages use only indexes. */
#ifndef WIREUP_COLL_COLLECTIVE_H
#define WIREUP_COLL_COLLECTIVE_H

#include "coll/schedule.h"
#include "coll/signature.h"
#include "proto/context.h"

/* Each call has TAGS_EACH tags, from its sequence number on. UNSEQUENCED_TAG is for messages that
 * may outlive their call. It is below every sequence number, so no failure discards them. */
enum { UNSEQUENCED_TAG = 0, TAGS_EACH = 4096 };

struct collectives {
    struct proto *proto;
    struct match_context context;
    const int *members; /* the index of each in peers->all; NULL if that is its own index */
    int *present;       /* owns `members` in a joined job with absent ranks; otherwise NULL */
    int count, index;   /* of the members, and of this rank among them */
    int size;           /* of the job, with any absent ranks */

    int64_t sequence;        /* of the next call */
    struct list calls;       /* that have not ended. The first is running */
    struct poll_source hook; /* in the worker, while there are calls */
    struct coll_op *op;      /* the running call's state; made for the first call */

    int64_t revoked_from;         /* the first call that has failed at any rank, or INT64_MAX */
    int culprit;                  /* the member that caused that */
    enum disagreement difference; /* if the cause was one */
    int64_t failed_from;          /* the first call that has failed here, or INT64_MAX */
    struct error failure;         /* of that call */
};

/* One call: what it was given, and then what has become of it. */
struct coll_call {
    const struct coll_algorithm *algorithm;
    struct signature signature;
    const void *in;
    void *out;
    union {
        const size_t *offsets;           /* allgather_algorithm */
        const struct iovec *from;        /* alltoall_algorithm */
        struct broadcaster *broadcaster; /* the multicast broadcast */
    };

    struct collectives *collectives; /* if it does not block */
    struct list link;
    int64_t tag;
    struct wu_request *request; /* NULL if the call blocks */
};

/* Does nothing but what every call does: it checks that all members have made the same call. */
extern const struct coll_algorithm barrier_algorithm;

/* A rank's block of `out` starts at offsets[rank] and ends at offsets[rank + 1]. If `offsets` is
 * NULL, each has `count` bytes. `in` is this rank's block, or NULL if that is in place. */
extern const struct coll_algorithm allgather_algorithm;

/* The buffer is `out`. */
extern const struct coll_algorithm broadcast_algorithm;

/* For CALL_ALLREDUCE, CALL_REDUCE and CALL_REDUCE_SCATTER. */
extern const struct coll_algorithm reduce_algorithm;

/* `in` is the array of parts to send. It and `from` have one for each rank. */
extern const struct coll_algorithm alltoall_algorithm;

/* For a sub-job, with the name of its context; or with no `members`, for the joined job. Those must
 * outlast it. Call collectives_close also after a failure. */
int collectives_open(struct collectives *collectives, struct proto *proto,
                     const struct members *members, uint64_t name);

/* For a worker that is about to stop: no call advances any more. It sends nothing. */
void collectives_stop(struct collectives *collectives);

/* Ends the calls that are under way, at the other members too. The worker may go on. */
void collectives_close(struct collectives *collectives);

/* Starts a call and waits for its end. If the deadline comes first, the call has failed. */
int collective_run(struct collectives *collectives, struct coll_call *call, int64_t deadline);

/* Starts a copy of a call, with a request in the `user` context. It fails only for lack of memory:
 * any other error ends the request. */
int collective_start(struct collectives *collectives, const struct coll_call *call,
                     struct match_context *user, struct wu_request **request);

/* Fails the next call everywhere, with the present error text, because this rank cannot take part.
 */
int collective_abort(struct collectives *collectives, enum call_name name, int error);

/* collective_run of an allgather in place, or a broadcast, as a step of the public call `name`. */
int collective_allgather(struct collectives *collectives, enum call_name name, void *all,
                         size_t size, const size_t *offsets, int64_t deadline);
int collective_broadcast(struct collectives *collectives, enum call_name name, int root,
                         void *buffer, size_t size, int64_t deadline);

/* A member's index in peers->all. */
static inline int member_peer(const struct collectives *collectives, int member)
{
    return collectives->members ? collectives->members[member] : member;
}

/* A member's rank in its job, which is what places its block in the caller's buffers. */
static inline int member_rank(const struct collectives *collectives, int member)
{
    return collectives->present ? collectives->present[member] : member;
}

/* The reverse of member_rank. NO_MEMBER for an absent rank. */
int member_of_rank(const struct collectives *collectives, int rank);

/* As peer_name. */
const char *member_name(const struct collectives *collectives, int member,
                        char text[PEER_NAME_MAX]);

/* ---- Between the files of this folder. ---- */

/* Fails every call from this tag on, here and at the other members. */
void collectives_revoke(struct collectives *collectives, int64_t first, int culprit,
                        enum disagreement difference);

#endif
