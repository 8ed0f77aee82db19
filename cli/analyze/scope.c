/* Counts and removes the pairs of a scope. */
#include "analyze/scope.h"

#include <stdlib.h>

enum { FEWEST_CLEARED = 3, CLEARED_FOR_EACH_BAD = 2 };

typedef void visitor(const struct scope *scope, struct pair *pair, int partner, void *arg);

static uint8_t *grade_at(const struct scope *scope, int from, int to)
{
    return &scope->grades[(size_t)from * (size_t)scope->pairs->ranks + (size_t)to];
}

enum grade scope_grade(const struct scope *scope, int from, int to)
{
    return scope_unit(scope, from) == scope_unit(scope, to) ? UNKNOWN : *grade_at(scope, from, to);
}

void scope_open(struct scope *scope)
{
    const struct pairs *pairs = scope->pairs;

    scope->members = allocate((size_t)pairs->ranks, sizeof *scope->members);
    scope->bad_pairs = allocate((size_t)pairs->ranks, sizeof *scope->bad_pairs);
    scope->count = 0;
    for (int rank = 0; rank < pairs->ranks; rank++)
        if (scope->node < 0 || pairs->nodes[rank] == scope->node)
            scope->members[scope->count++] = rank;
    for (int i = 0; i < scope->count; i++) {
        for (int j = 0; j < scope->count; j++) {
            bool bad = scope_grade(scope, scope->members[i], scope->members[j]) == BAD;
            scope->bad_pairs[scope->members[i]] += bad;
            scope->bad_pairs[scope->members[j]] += bad;
        }
    }
}

void scope_close(struct scope *scope)
{
    free(scope->members);
    free(scope->bad_pairs);
}

static void visit(const struct scope *scope, struct cut cut, visitor *visit_pair, void *arg)
{
    for (int i = 0; i < scope->count; i++) {
        int rank = scope->members[i];
        for (int j = 0; cut.near[rank] && j < scope->count; j++) {
            int partner = scope->members[j];
            int from = cut.way == OUT ? rank : partner, to = rank + partner - from;
            if ((cut.far ? cut.far[partner] : !cut.near[partner]) && scope_grade(scope, from, to))
                visit_pair(scope, pair_at(scope->pairs, scope->rail, from, to), partner, arg);
        }
    }
}

struct counting {
    struct pair_counts counts;
    bool *partners;
};

static int times_tested(const struct scope *scope, const struct pair *pair)
{
    return is_slowness(scope->symptom) ? pair->tries : pair->repeated;
}

static void count_pair(const struct scope *scope, struct pair *pair, int partner, void *arg)
{
    struct counting *counting = arg;
    struct pair_counts *counts = &counting->counts;
    enum grade grade = *grade_at(scope, pair->from, pair->to);

    counts->good += grade == GOOD || grade == CLEARED;
    counts->cleared += grade == CLEARED;
    if (grade == MASKED && !counts->masked++)
        counts->doubtful = pair;
    if (grade != BAD)
        return;
    int tries = times_tested(scope, pair);
    counts->bad++;
    counts->retested += tries > 0;
    counts->tries += tries;
    counts->slow_tries +=
        is_slowness(scope->symptom) ? pair->slow_tries[metric_of(scope->symptom)] : 0;
    counts->partners += !counting->partners[scope_unit(scope, partner)];
    counting->partners[scope_unit(scope, partner)] = true;
    if (!counts->example || tries > times_tested(scope, counts->example))
        counts->example = pair;
    if (!counts->least_tested || tries < times_tested(scope, counts->least_tested))
        counts->least_tested = pair;
}

struct pair_counts scope_count(const struct scope *scope, struct cut cut)
{
    struct counting counting = {.partners = allocate((size_t)scope->pairs->ranks, sizeof(bool))};

    visit(scope, cut, count_pair, &counting);
    free(counting.partners);
    return counting.counts;
}

static void regrade(const struct scope *scope, const struct pair *pair, enum grade grade)
{
    uint8_t *old = grade_at(scope, pair->from, pair->to);

    scope->bad_pairs[pair->from] -= *old == BAD;
    scope->bad_pairs[pair->to] -= *old == BAD;
    *old = (uint8_t)grade;
}

static void remove_pair(const struct scope *scope, struct pair *pair, int partner, void *arg)
{
    (void)partner;
    (void)arg;
    regrade(scope, pair, UNKNOWN);
}

void scope_remove(struct scope *scope, struct cut cut)
{
    visit(scope, cut, remove_pair, NULL);
}

static void mask_pair(const struct scope *scope, struct pair *pair, int partner, void *arg)
{
    (void)partner;
    (void)arg;
    if (*grade_at(scope, pair->from, pair->to) == BAD && !pair->tries)
        regrade(scope, pair, MASKED);
}

bool scope_mask_untested(struct scope *scope, struct cut cut, const struct pair_counts *counts)
{
    if (counts->cleared < FEWEST_CLEARED || counts->bad == counts->retested ||
        counts->cleared <= CLEARED_FOR_EACH_BAD * counts->retested)
        return false;
    visit(scope, cut, mask_pair, NULL);
    return true;
}
