/* One collective call: its messages, its time limit, and how it fails everywhere at once. */
#ifndef WIREUP_COLL_OPERATION_H
#define WIREUP_COLL_OPERATION_H

#include "coll/collective.h"

struct coll_op {
    struct collectives *collectives;
    int64_t tag, deadline; /* the tag is its sequence number */
    int error;
    char why[ERROR_MAX];
};

/* One message of it. All zeros is one that is not under way. */
struct coll_message {
    struct wu_request *request;
    size_t size;
    bool any_size; /* a receive that may be shorter than `size`, which it then replaces */
};

void coll_op_begin(struct coll_op *op, struct collectives *collectives, int64_t deadline);
int coll_op_finish(struct coll_op *op, const char *name);

/* Keeps the first error, with the present text, and tells the other ranks. */
void coll_op_fail(struct coll_op *op, int error, int culprit);

/* Whether it has not failed, here or by another rank's word. */
bool coll_op_is_ok(struct coll_op *op);

/* These do nothing after a failure. */
void coll_op_send(struct coll_op *op, struct coll_message *message, int rank, int64_t tag,
                  const void *data, size_t size);
void coll_op_receive(struct coll_op *op, struct coll_message *message, int rank, int64_t tag,
                     void *buffer, size_t size);

/* Collects the leg if it has ended. Returns whether it did so, and well. */
bool coll_op_test(struct coll_op *op, struct coll_message *message);

/* Returns when none of the legs is under way, which must be so before the operation finishes. */
void coll_op_wait(struct coll_op *op, struct coll_message *messages, size_t count);

/* The rank of the member with this index, which wraps round. */
static inline int member_rank(const struct collectives *collectives, int index)
{
    index %= collectives->count;
    return collectives->members ? collectives->members[index] : index;
}

#endif
