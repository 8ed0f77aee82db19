/* Covers each scope, weighs the evidence against each culprit, and joins those that are one. */
#include "analyze/scope.h"

#include <stdlib.h>
#include <string.h>

/* A strike is a try in which the suspect was slow, and a good pair tested just after it was not.
 * Whatever the noise, a healthy pair is more likely to be cleared by a try than struck, so it
 * gathers STRIKES with a chance below 2^-8, and far below that unless most tries are slow. */
enum {
    STRIKES = 8,
    STRIKES_AMONG_MANY = 3,
    MANY_HOSTS = 16,
    TRIES_MAX = 40,
    PAIRS_THAT_CONVINCE = 4, /* when no test alone was possible */
};

enum grade verdict_grade(const struct verdict *verdict, const struct pair *pair,
                         enum symptom symptom)
{
    static const enum outcome outcomes[] = {
        [NO_PATH] = UNREACHABLE, [JAM] = STALLED, [DAMAGE] = CORRUPT};

    if (symptom < FALLBACK && pair->outcome == outcomes[symptom])
        return BAD;
    if (!pair_works(pair))
        return UNKNOWN;
    if (!is_slowness(symptom))
        return symptom == FALLBACK && pair->fallback ? BAD : GOOD;
    /* A pair is blamed for one thing. */
    if (pair->fallback || (symptom == DELAY && norms_grade(verdict->norms, pair, BANDWIDTH) == BAD))
        return UNKNOWN;
    return norms_grade(verdict->norms, pair, metric_of(symptom));
}

bool culprit_covers(const struct culprit *culprit, const struct pairs *pairs,
                    const struct pair *pair)
{
    const bool *near = culprit->near, *far = culprit->far;
    int node = pairs->nodes[pair->from] == pairs->nodes[pair->to] ? pairs->nodes[pair->to] : -1;

    return pair->rail == culprit->rail && node == culprit->node &&
           ((culprit->ways & OUT && near[pair->from] && (!far || far[pair->to])) ||
            (culprit->ways & IN && near[pair->to] && (!far || far[pair->from])));
}

bool culprit_is_fault(const struct culprit *culprit)
{
    if (culprit->confirmed || !is_slowness(culprit->symptom))
        return true;
    return culprit->shape != REST && !culprit->tally.tries &&
           culprit->tally.bad >= PAIRS_THAT_CONVINCE;
}

static void weigh(struct culprit *culprit, int strikes_needed)
{
    const struct tally *tally = &culprit->tally;

    if (culprit->witness) /* it may yet turn out to be another culprit */
        return;
    /* Some of a host's many pairs are slow once by chance, so each cleared one costs a strike. */
    if (is_slowness(culprit->symptom))
        culprit->confirmed = tally->strikes >= strikes_needed + tally->cleared;
    else /* a time-out may have been haste; wrong data and a fallback are facts */
        culprit->confirmed = culprit->symptom >= DAMAGE || tally->retested;
    if (!culprit->confirmed && tally->tries < TRIES_MAX)
        culprit->witness = tally->masked > tally->bad ? tally->doubtful : tally->least_tested;
}

static void weigh_all(struct culprit *culprits, int count)
{
    int hosts = 0, confirmed_links = 0;

    for (int i = 0; i < count; i++)
        hosts += culprits[i].shape == HOST;
    for (struct culprit *each = culprits; each < culprits + count; each++) {
        /* The rest wait their turn as links, and come last. */
        if (each->shape == REST) {
            each->confirmed = 2 * confirmed_links > count - hosts;
            continue;
        }
        weigh(each, each->shape == HOST && hosts > MANY_HOSTS ? STRIKES_AMONG_MANY : STRIKES);
        confirmed_links += each->shape == LINK && each->confirmed;
    }
}

/* Where no more tests can come, the figures at hand decide whether a threshold is met. */
static void apply_thresholds(const struct norms *norms, struct culprit *culprit)
{
    const struct pair *pair = culprit->tally.example;

    if (norms->pairs->saved && is_slowness(culprit->symptom) &&
        norms_missed_by(norms, pair->tries ? &pair->alone : &pair->together,
                        metric_of(culprit->symptom))) {
        culprit->confirmed = true;
        culprit->witness = NULL;
    }
}

static bool is_reverse(const struct culprit *a, const struct culprit *b, size_t ranks)
{
    if (a->shape != b->shape || culprit_is_fault(a) != culprit_is_fault(b) || a->ways == BOTH_WAYS)
        return false;
    if (a->shape == LINK)
        return memcmp(a->near, b->far, ranks) == 0 && memcmp(a->far, b->near, ranks) == 0;
    return a->ways != b->ways && memcmp(a->near, b->near, ranks) == 0;
}

/* Moves a later culprit into an earlier one. */
static void absorb(struct verdict *verdict, struct culprit *into, struct culprit *other)
{
    into->ways |= into->shape == LINK ? BOTH_WAYS : other->ways;
    into->tally.bad += other->tally.bad;
    into->tally.good += other->tally.good;
    into->tally.tries += other->tally.tries;
    into->ambiguous |= other->ambiguous;
    into->confirmed &= other->confirmed;
    into->witness = into->witness ? into->witness : other->witness;
    free(other->near);
    free(other->far);
    verdict->count--;
    memmove(other, other + 1, (size_t)(verdict->culprits + verdict->count - other) * sizeof *other);
}

/* The two directions of one thing were accused one after the other. */
static void join_ways(struct verdict *verdict, int first, size_t ranks)
{
    for (int i = first; i + 1 < verdict->count; i++)
        if (is_reverse(&verdict->culprits[i], &verdict->culprits[i + 1], ranks))
            absorb(verdict, &verdict->culprits[i], &verdict->culprits[i + 1]);
}

static bool is_bad_host(const struct culprit *culprit)
{
    return culprit->shape == HOST && culprit_is_fault(culprit);
}

static void join_majority(struct verdict *verdict, int first, const struct scope *scope)
{
    int bad = 0, units = 0;
    struct culprit *most = NULL;

    for (int i = 0; i < scope->count; i++)
        units += scope_unit(scope, scope->members[i]) == scope->members[i];
    for (int i = first; i < verdict->count; i++)
        bad += is_bad_host(&verdict->culprits[i]);
    for (int i = first; bad > 1 && 2 * bad > units && i < verdict->count; i++) {
        struct culprit *each = &verdict->culprits[i];
        if (!is_bad_host(each))
            continue;
        if (!most) {
            (most = each)->shape = MOST;
            continue;
        }
        for (int rank = 0; rank < scope->pairs->ranks; rank++)
            most->near[rank] |= each->near[rank];
        absorb(verdict, most, each);
        i--;
    }
}

static void judge_scope(struct verdict *verdict, struct scope scope)
{
    int first = verdict->count;

    scope_open(&scope);
    scope_cover(&scope, verdict);
    if (verdict->count > first)
        weigh_all(verdict->culprits + first, verdict->count - first);
    for (int i = first; i < verdict->count; i++)
        apply_thresholds(verdict->norms, &verdict->culprits[i]);
    join_ways(verdict, first, (size_t)scope.pairs->ranks);
    join_majority(verdict, first, &scope);
    scope_close(&scope);
}

static void judge_rail(struct verdict *verdict, struct scope scope)
{
    const struct pairs *pairs = scope.pairs;
    const struct pair *first = pair_at(pairs, scope.rail, 0, 0);
    size_t count = (size_t)pairs->ranks * (size_t)pairs->ranks;
    bool *troubled_hosts = allocate((size_t)pairs->ranks, sizeof(bool)), troubled_network = false;

    scope.grades = allocate(count, 1);
    for (size_t i = 0; i < count; i++) {
        if ((scope.grades[i] = (uint8_t)verdict_grade(verdict, first + i, scope.symptom)) != BAD)
            continue;
        int node = pairs->nodes[first[i].from];
        *(node == pairs->nodes[first[i].to] ? &troubled_hosts[node] : &troubled_network) = true;
    }
    for (scope.node = -1; scope.node < pairs->ranks; scope.node++)
        if (scope.node < 0 ? troubled_network : troubled_hosts[scope.node])
            judge_scope(verdict, scope);
    free(scope.grades);
    free(troubled_hosts);
}

struct verdict verdict_reach(const struct pairs *pairs, struct standards standards)
{
    struct verdict verdict = {.norms = norms_find(pairs, standards)};

    for (enum symptom symptom = 0; symptom < SYMPTOMS; symptom++)
        for (int rail = 0; rail < pairs->rails; rail++)
            judge_rail(&verdict, (struct scope){.pairs = pairs, .symptom = symptom, .rail = rail});
    return verdict;
}

void verdict_free(struct verdict *verdict)
{
    for (int i = 0; i < verdict->count; i++) {
        free(verdict->culprits[i].near);
        free(verdict->culprits[i].far);
    }
    free(verdict->culprits);
    norms_free(verdict->norms);
}
