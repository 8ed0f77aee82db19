/* One collective call: its messages, its time limit, and how it fails everywhere at once. */
#ifndef WIREUP_COLL_OPERATION_H
#define WIREUP_COLL_OPERATION_H

#include "coll/collective.h"

struct operation {
    struct collectives *collectives;
    int64_t tag, deadline; /* the tag is its sequence number */
    int error;
    char why[ERROR_MAX];
};

/* One message of it. All zeros is one that is not under way. */
struct leg {
    struct wu_request *request;
    size_t size;
    bool any_size; /* a receive that may be shorter than `size`, which it then replaces */
};

void operation_begin(struct operation *operation, struct collectives *collectives,
                     int64_t deadline);
int operation_finish(struct operation *operation, const char *name);

/* Keeps the first error, with the present text, and tells the other ranks. */
void operation_fail(struct operation *operation, int error, int culprit);

/* Whether it has not failed, here or by another rank's word. */
bool operation_stands(struct operation *operation);

/* These do nothing after a failure. */
void operation_send(struct operation *operation, struct leg *leg, int rank, int64_t tag,
                    const void *data, size_t size);
void operation_receive(struct operation *operation, struct leg *leg, int rank, int64_t tag,
                       void *buffer, size_t size);

/* Collects the leg if it has ended. Returns whether it did so, and well. */
bool operation_collect(struct operation *operation, struct leg *leg);

/* Returns when none of the legs is under way, which must be so before the operation finishes. */
void operation_await(struct operation *operation, struct leg *legs, size_t count);

/* The rank of the member with this index, which wraps round. */
static inline int member_rank(const struct collectives *collectives, int index)
{
    index %= collectives->count;
    return collectives->members ? collectives->members[index] : index;
}

#endif
