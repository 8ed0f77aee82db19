/* Counts and claims the pairs of a scope. */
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
    scope->troubles = allocate((size_t)pairs->ranks, sizeof *scope->troubles);
    scope->count = 0;
    for (int rank = 0; rank < pairs->ranks; rank++)
        if (scope->node < 0 || pairs->nodes[rank] == scope->node)
            scope->members[scope->count++] = rank;
    for (int i = 0; i < scope->count; i++) {
        for (int j = 0; j < scope->count; j++) {
            bool bad = scope_grade(scope, scope->members[i], scope->members[j]) == BAD;
            scope->troubles[scope->members[i]] += bad;
            scope->troubles[scope->members[j]] += bad;
        }
    }
}

void scope_close(struct scope *scope)
{
    free(scope->members);
    free(scope->troubles);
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
    struct tally tally;
    bool *partners;
};

static int times_tested(const struct scope *scope, const struct pair *pair)
{
    return is_slowness(scope->symptom) ? pair->tries : pair->repeated;
}

static void count_pair(const struct scope *scope, struct pair *pair, int partner, void *arg)
{
    struct counting *counting = arg;
    struct tally *tally = &counting->tally;
    enum grade grade = *grade_at(scope, pair->from, pair->to);

    tally->good += grade == GOOD || grade == CLEARED;
    tally->cleared += grade == CLEARED;
    if (grade == MASKED && !tally->masked++)
        tally->doubtful = pair;
    if (grade != BAD)
        return;
    int tries = times_tested(scope, pair);
    tally->bad++;
    tally->retested += tries > 0;
    tally->tries += tries;
    tally->strikes += is_slowness(scope->symptom) ? pair->strikes[metric_of(scope->symptom)] : 0;
    tally->partners += !counting->partners[scope_unit(scope, partner)];
    counting->partners[scope_unit(scope, partner)] = true;
    if (!tally->example || tries > times_tested(scope, tally->example))
        tally->example = pair;
    if (!tally->least_tested || tries < times_tested(scope, tally->least_tested))
        tally->least_tested = pair;
}

struct tally scope_tally(const struct scope *scope, struct cut cut)
{
    struct counting counting = {.partners = allocate((size_t)scope->pairs->ranks, sizeof(bool))};

    visit(scope, cut, count_pair, &counting);
    free(counting.partners);
    return counting.tally;
}

static void regrade(const struct scope *scope, const struct pair *pair, enum grade grade)
{
    uint8_t *old = grade_at(scope, pair->from, pair->to);

    scope->troubles[pair->from] -= *old == BAD;
    scope->troubles[pair->to] -= *old == BAD;
    *old = (uint8_t)grade;
}

static void claim_pair(const struct scope *scope, struct pair *pair, int partner, void *arg)
{
    (void)partner;
    (void)arg;
    regrade(scope, pair, UNKNOWN);
}

void scope_claim(struct scope *scope, struct cut cut)
{
    visit(scope, cut, claim_pair, NULL);
}

static void mask_pair(const struct scope *scope, struct pair *pair, int partner, void *arg)
{
    (void)partner;
    (void)arg;
    if (*grade_at(scope, pair->from, pair->to) == BAD && !pair->tries)
        regrade(scope, pair, MASKED);
}

bool scope_dismiss(struct scope *scope, struct cut cut, const struct tally *tally)
{
    if (tally->cleared < FEWEST_CLEARED || tally->bad == tally->retested ||
        tally->cleared <= CLEARED_FOR_EACH_BAD * tally->retested)
        return false;
    visit(scope, cut, mask_pair, NULL);
    return true;
}
