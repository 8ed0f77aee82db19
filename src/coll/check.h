/* The check that all members have made the same call. It is an allreduce by recursive doubling, in
 * which each message opens with the call's signature. Its steps depend on no argument, so members
 * meet in it however they disagree. It is also the barrier, and the whole of a small reduction. */
#ifndef WIREUP_COLL_CHECK_H
#define WIREUP_COLL_CHECK_H

#include "coll/op.h"

enum { CHECK_HEADER = 16 };

/* False if the call has failed. */
bool check_begin(struct coll_op *op);

/* For an algorithm's `begin`: has the check reduce a copy of this data too, with the type and the
 * operation of the signature. */
void check_carry(struct coll_op *op, const void *data, size_t size);

/* Returns whether it has ended well. */
bool check_advance(struct coll_op *op);

/* The reduced data, or NULL until the check has ended well. */
static inline const uint8_t *check_result(const struct coll_op *op)
{
    return op->check.step == op->check.end ? op->check.own + CHECK_HEADER : NULL;
}

void check_close(struct check *check);

#endif
