/* One reduction among the ranks of a case, with inputs whose result is known in any order. Those of
 * a float type include NaN, both infinities and both zeros. */
#ifndef TESTS_REDUCTION_H
#define TESTS_REDUCTION_H

#include "support/case.h"
#include "support/elements.h"

enum reduction_call { ALLREDUCE, REDUCE, REDUCE_SCATTER, REDUCTION_CALLS };

struct reduction {
    enum reduction_call call;
    enum wu_type type;
    enum wu_op op;
    int root;
    size_t count;
    int turn; /* varies the data, and the alignment */
    bool in_place;

    /* Set by reduction_prepare. */
    char *in, *out;
    size_t in_size, out_size;
};

void reduction_prepare(struct reduction *reduction);

/* Makes the call: the form that blocks if `request` is NULL. */
int reduction_call(const struct reduction *reduction, wu_request **request);

/* Checks the result, and that an input which is not in place is unchanged. */
void reduction_check(const struct reduction *reduction);
void reduction_free(struct reduction *reduction);

/* All of those. In every other turn, some ranks use the form that does not block. */
void reduce_and_check(struct reduction reduction);

#endif
