/* The pairs of one rail that either cross the network or stay within one host, graded for one
 * symptom. A pair leaves it once a cause explains it. */
#ifndef WIREUP_CLI_ANALYZE_SCOPE_H
#define WIREUP_CLI_ANALYZE_SCOPE_H

#include "analyze/verdict.h"

struct scope {
    const struct pairs *pairs;
    enum symptom symptom;
    int rail, node;  /* as in a cause */
    uint8_t *grades; /* of the whole rail, by sender and receiver */
    int *members, count;
    long *bad_pairs; /* for each rank, its bad pairs both ways */
};

/* Lists the members, and counts their bad pairs. */
void scope_open(struct scope *scope);
void scope_close(struct scope *scope);

enum grade scope_grade(const struct scope *scope, int from, int to);

/* The host of a rank that talks over the network; within a host, the rank itself. */
static inline int scope_unit(const struct scope *scope, int rank)
{
    return scope->node < 0 ? scope->pairs->nodes[rank] : rank;
}

/* Pairs that go one way between `near` and `far`. A NULL `far` is every rank outside `near`. */
struct cut {
    const bool *near, *far;
    unsigned way;
};

struct pair_counts scope_count(const struct scope *scope, struct cut cut);

/* Takes these pairs out of the scope. */
void scope_remove(struct scope *scope, struct cut cut);

/* Tests alone may keep clearing pairs that were bad in their rounds. Then the rounds were at fault,
 * and this masks the bad pairs that are still untested. Returns whether it did. */
bool scope_mask_untested(struct scope *scope, struct cut cut, const struct pair_counts *counts);

/* Adds causes until no bad pair is left. */
void scope_cover(struct scope *scope, struct verdict *verdict);

#endif
