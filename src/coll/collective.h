/* Collectives, in O(log N) rounds among the ranks that are present. Each is an algorithm in a file
 * of its own, written with the coll_op calls below. */
#ifndef WIREUP_COLL_COLLECTIVE_H
#define WIREUP_COLL_COLLECTIVE_H

#include "proto/request.h"

/* A collective's messages have its sequence number as their tag. This tag is for messages that may
 * outlive their collective. It is below every sequence number, so no failure discards them. */
enum { UNSEQUENCED_TAG = 0 };

struct collectives {
    struct proto *proto;
    struct match_context context;
    int64_t sequence;     /* of the next one */
    int *members;         /* the ranks that are present; NULL if all are */
    int count, index;     /* of the members, and of this rank among them */
    int64_t revoked_from; /* the first that has failed at any rank, or INT64_MAX */
    int culprit;          /* the rank that caused that */
    struct error failure; /* of the first call that failed here */
};

int collectives_open(struct collectives *collectives, struct proto *proto);
void collectives_close(struct collectives *collectives);

/* Gathers in place: the caller has filled in its own block of `all`. A rank's block starts at
 * offsets[rank] and ends at offsets[rank + 1]. If `offsets` is NULL, each has `size` bytes. With no
 * bytes it is a barrier. `name` is the public call's, for errors. */
int collective_allgather(struct collectives *collectives, const char *name, void *all, size_t size,
                         const size_t *offsets, int64_t deadline);

int collective_broadcast(struct collectives *collectives, int root, void *buffer, size_t size,
                         int64_t deadline);

/* Fails the next collective everywhere, with the present error text, because this rank cannot take
 * part. */
int collective_abort(struct collectives *collectives, const char *name, int error);

/* ---- For writing a collective ---- */

/* One call of a collective. */
struct coll_op {
    struct collectives *collectives;
    int64_t tag, deadline;
    int error;
    bool is_first_failure; /* no earlier collective has failed here */
};

/* One of its messages. All zeros is one that is not under way. */
struct coll_message {
    struct wu_request *request;
    size_t size;
    bool any_size; /* a receive that may be shorter than `size`, which it then replaces */
};

void coll_op_begin(struct coll_op *op, struct collectives *collectives, int64_t deadline);
int coll_op_finish(struct coll_op *op, const char *name);

/* Keeps the first error, with the present text, and tells the other ranks. */
void coll_op_fail(struct coll_op *op, int error, int culprit);

/* False once it has failed, here or at another rank. */
bool coll_op_is_ok(struct coll_op *op);

/* These do nothing after a failure. */
void coll_op_send(struct coll_op *op, struct coll_message *message, int rank, int64_t tag,
                  const void *data, size_t size);
void coll_op_receive(struct coll_op *op, struct coll_message *message, int rank, int64_t tag,
                     void *buffer, size_t size);

/* Collects the message if it has ended. Returns true if it has, without an error. */
bool coll_op_test(struct coll_op *op, struct coll_message *message);

/* Returns when none of the messages is under way, which must be so before coll_op_finish. */
void coll_op_wait(struct coll_op *op, struct coll_message *messages, size_t count);

/* The rank of the member with this index, which wraps round. */
static inline int member_rank(const struct collectives *collectives, int index)
{
    index %= collectives->count;
    return collectives->members ? collectives->members[index] : index;
}

#endif
