/* A collective call's signature: the arguments on which all members must agree. */
#ifndef WIREUP_COLL_SIGNATURE_H
#define WIREUP_COLL_SIGNATURE_H

#include "util/util.h"

/* A call and its form that does not block are the same call. */
enum call_name {
    CALL_BARRIER,
    CALL_ALLGATHER,
    CALL_BROADCAST,
    CALL_MULTICAST_BROADCAST,
    CALL_ALLTOALL,
    CALL_ALLREDUCE,
    CALL_REDUCE,
    CALL_REDUCE_SCATTER,
    CALL_FENCE,
    CALL_GROUP_OPEN,
    CALL_SPLIT,
    CALL_NAMES
};

/* What a call does not have is 0. */
struct signature {
    uint8_t name, type, op; /* enum call_name, enum wu_type and enum wu_op */
    int32_t root;           /* a member's index */
    uint64_t count;         /* of elements, or of bytes if the call has no type */
};

enum disagreement {
    AGREED,
    DIFFERENT_CALL,
    DIFFERENT_ROOT,
    DIFFERENT_TYPE,
    DIFFERENT_OP,
    DIFFERENT_COUNT,
    DIFFERENT_SIZE,
    DISAGREEMENTS
};

/* The first of those that applies. */
enum disagreement signature_compare(const struct signature *a, const struct signature *b);

/* Such as "wu_barrier". */
const char *call_name_text(enum call_name name);

/* Words for the value that is in dispute, such as "WU_FLOAT32". Any signature is safe. */
enum { SIGNATURE_TEXT_MAX = 48 };
const char *signature_describe(const struct signature *signature, enum disagreement difference,
                               char text[SIGNATURE_TEXT_MAX]);

/* As `fail`, with -EINVAL: says what the ranks disagree on, then the evidence, then the remedy. */
int fail_disagreement(enum disagreement difference, const char *format, ...) PRINTF_LIKE(2, 3);

#endif
