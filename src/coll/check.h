/* The check that all members have made the same call. It is an allreduce by recursive doubling, in
 * which each message opens with the call's signature. Its steps depend on no argument, so members
 * meet in it however they disagree. It is also the barrier, and the whole of a small reduction. */
#ifndef WIREUP_COLL_CHECK_H
#define WIREUP_COLL_CHECK_H

#include "coll/op.h"

enum { CHECK_HEADER = 16 };

/* After the algorithm's `begin`. */
void check_begin(struct coll_op *op);

/* Returns whether it has ended well. */
bool check_advance(struct coll_op *op);

/* The fast path, for a caller that waits and is in no pass. It takes the steps with no request, for
 * as long as each message can be injected, or comes within a short spin on shared memory. Returns
 * whether the check has ended; if not, check_advance goes on from there. */
bool check_poll(struct coll_op *op);

/* Is offered each message of the `polled` member. Returns whether it has taken it. */
bool check_take_polled(struct coll_op *op, int64_t tag, const uint8_t *payload, size_t size);

/* The reduced data, or NULL until the check has ended well. */
static inline const uint8_t *check_result(const struct coll_op *op)
{
    return op->check.step == op->check.end ? op->check.own + CHECK_HEADER : NULL;
}

void check_close(struct check *check);

#endif
