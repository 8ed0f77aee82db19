/* Explains a scope's bad pairs greedily: whatever accounts for the most of them comes first. */
#include "analyze/scope.h"

#include <stdlib.h>
#include <string.h>

/* The share of its pairs that must be bad for a host or a group to be blamed; and for its other
 * direction to be blamed too. */
#define HOST_SHARE 0.6
#define OTHER_WAY_SHARE 0.3
/* A host is also blamed for fewer, if they are still too many to be chance. */
#define HUB_SHARE 0.2
#define HUB_OVER_BACKGROUND 3
/* How much worse a group's member does outside it than inside. */
#define GROUP_CONTRAST 0.5

enum {
    HUB_PARTNERS = 5,
    GROUP_MISSES = 8, /* each search for one looks at every pair */
    FEW_PAIRS = 8,    /* between the only two hosts, so many are listed by rank */
    LINKS_LISTED = 24,
};

struct cover {
    struct scope *scope;
    struct verdict *verdict;
    size_t ranks;
    bool *everyone;
    long known; /* pairs, at the start */
    int units;  /* the hosts or ranks that have any */
    int group_misses;
};

static double bad_share(struct tally tally)
{
    return tally.bad ? (double)tally.bad / (double)(tally.bad + tally.good) : 0;
}

static bool *copy_marks(const struct cover *cover, const bool *marks)
{
    return marks ? memcpy(allocate(cover->ranks, 1), marks, cover->ranks) : NULL;
}

/* The caller frees the marks. */
static bool *mark_unit(const struct cover *cover, int rank, bool whole_host)
{
    const int *nodes = cover->scope->pairs->nodes;
    bool *marks = allocate(cover->ranks, sizeof *marks);

    for (int each = 0; each < (int)cover->ranks; each++)
        marks[each] = whole_host ? nodes[each] == nodes[rank] : each == rank;
    return marks;
}

static struct culprit *accuse(struct cover *cover, enum shape shape, struct cut cut)
{
    struct scope *scope = cover->scope;
    struct verdict *verdict = cover->verdict;

    verdict->culprits =
        reallocate(verdict->culprits, (size_t)verdict->count + 1, sizeof *verdict->culprits);
    struct culprit *culprit = &verdict->culprits[verdict->count++];
    *culprit = (struct culprit){.symptom = scope->symptom,
                                .shape = shape,
                                .ways = cut.way,
                                .rail = scope->rail,
                                .node = scope->node,
                                .near = copy_marks(cover, cut.near),
                                .far = copy_marks(cover, cut.far),
                                .tally = scope_tally(scope, cut)};
    scope_claim(scope, cut);
    return culprit;
}

/* ---- Groups ---- */

static bool is_good(enum grade grade)
{
    return grade == GOOD || grade == CLEARED;
}

static bool sides_with(const struct scope *scope, int rank, const bool *group)
{
    double bad[2] = {0}, known[2] = {0};

    for (int i = 0; i < scope->count; i++) {
        int other = scope->members[i];
        enum grade out = scope_grade(scope, rank, other), in = scope_grade(scope, other, rank);
        bad[group[other]] += out == BAD || in == BAD;
        known[group[other]] += out == BAD || in == BAD || is_good(out) || is_good(in);
    }
    return known[true] > 0 && known[false] > 0 &&
           bad[false] / known[false] > bad[true] / known[true] + GROUP_CONTRAST;
}

/* The hosts among these ranks, or with `!marked` among the others, that have a graded pair. */
static int count_units(const struct cover *cover, const bool *marks, bool marked)
{
    const struct scope *scope = cover->scope;
    bool *seen = allocate(cover->ranks, sizeof *seen);
    int count = 0;

    for (int i = 0; i < scope->count; i++) {
        int rank = scope->members[i], unit = scope_unit(scope, rank);
        for (int j = 0; marks[rank] == marked && !seen[unit] && j < scope->count; j++)
            count += seen[unit] = scope_grade(scope, rank, scope->members[j]) ||
                                  scope_grade(scope, scope->members[j], rank);
    }
    free(seen);
    return count;
}

/* Starts from the ranks that do well with `seed`, and lets each rank choose its side once, which
 * undoes the mistakes of noise. NULL if there are none. */
static bool *find_group(struct cover *cover, int seed)
{
    const struct scope *scope = cover->scope;
    bool *friends = mark_unit(cover, seed, scope->node < 0), *group = NULL;
    int count = 0;

    for (int i = 0; i < scope->count; i++) {
        int rank = scope->members[i];
        if (is_good(scope_grade(scope, seed, rank)) && is_good(scope_grade(scope, rank, seed)))
            count += friends[rank] = true;
    }
    if (count) {
        group = allocate(cover->ranks, sizeof *group);
        for (int i = 0; i < scope->count; i++)
            group[scope->members[i]] = sides_with(scope, scope->members[i], friends);
    }
    free(friends);
    return group;
}

static bool blame_group(struct cover *cover, int seed)
{
    bool *group = cover->group_misses < GROUP_MISSES ? find_group(cover, seed) : NULL;
    bool found = false;

    if (!group)
        return false;
    int inside = count_units(cover, group, true), outside = count_units(cover, group, false);
    for (unsigned way = OUT; way <= IN && group[seed] && inside > 1 && outside >= inside; way++) {
        struct cut cut = {group, NULL, way};
        struct tally tally = scope_tally(cover->scope, cut);
        if (bad_share(tally) < HOST_SHARE || tally.bad < inside + outside)
            continue;
        if (!scope_dismiss(cover->scope, cut, &tally))
            accuse(cover, GROUP, cut)->ambiguous = inside == outside;
        found = true;
    }
    cover->group_misses += !found;
    free(group);
    return found;
}

/* ---- Hosts ---- */

/* The share of bad pairs among those that these ones leave. */
static double background(const struct cover *cover, struct tally tally)
{
    const struct scope *scope = cover->scope;
    long ends = 0;

    for (int i = 0; i < scope->count; i++)
        ends += scope->troubles[scope->members[i]];
    return ((double)ends / 2 - (double)tally.bad) / (double)cover->known;
}

static bool is_hub(const struct cover *cover, struct tally tally)
{
    double share = bad_share(tally);

    if (tally.partners > 1 && share >= HOST_SHARE)
        return true;
    return tally.partners >= HUB_PARTNERS && share >= HUB_SHARE &&
           share >= HUB_OVER_BACKGROUND * background(cover, tally);
}

static void blame_host(struct cover *cover, int rank)
{
    struct scope *scope = cover->scope;
    bool *host = mark_unit(cover, rank, scope->node < 0);
    struct tally tallies[IN + 1];
    bool guilty = false, widespread = false;

    for (unsigned way = OUT; way <= IN; way++) {
        tallies[way] = scope_tally(scope, (struct cut){host, NULL, way});
        widespread |= tallies[way].partners > 1 && bad_share(tallies[way]) >= HUB_SHARE;
    }
    bool grouped = widespread && blame_group(cover, rank);
    for (unsigned way = OUT; way <= IN; way++) {
        struct cut cut = {host, NULL, way};
        if (grouped || (is_hub(cover, tallies[way]) && scope_dismiss(scope, cut, &tallies[way])))
            tallies[way] = scope_tally(scope, cut);
        guilty |= is_hub(cover, tallies[way]);
    }
    for (unsigned way = OUT; way <= IN && guilty; way++)
        if (is_hub(cover, tallies[way]) || bad_share(tallies[way]) >= OTHER_WAY_SHARE)
            accuse(cover, HOST, (struct cut){host, NULL, way});
    free(host);
}

static void blame_hosts(struct cover *cover)
{
    const struct scope *scope = cover->scope;
    bool *examined = allocate(cover->ranks, sizeof *examined);
    long *troubles = allocate(cover->ranks, sizeof *troubles);

    for (;;) {
        int worst = -1;
        memset(troubles, 0, cover->ranks * sizeof *troubles);
        for (int i = 0; i < scope->count; i++) {
            int rank = scope->members[i], unit = scope_unit(scope, rank);
            troubles[unit] += examined[unit] ? 0 : scope->troubles[rank];
            if (troubles[unit] > (worst < 0 ? 1 : troubles[worst]))
                worst = unit;
        }
        if (worst < 0)
            break;
        examined[worst] = true;
        blame_host(cover, worst);
    }
    free(examined);
    free(troubles);
}

/* One that does badly over the network while the others on its host do well. */
static void blame_rank(struct cover *cover, int rank)
{
    bool *own = mark_unit(cover, rank, false), *siblings = mark_unit(cover, rank, true);

    siblings[rank] = false;
    for (unsigned way = OUT; way <= IN && memchr(siblings, true, cover->ranks); way++) {
        struct cut cut = {own, NULL, way};
        struct tally tally = scope_tally(cover->scope, cut);
        if (tally.bad < 2 || bad_share(tally) < HOST_SHARE)
            continue;
        struct tally others = scope_tally(cover->scope, (struct cut){siblings, NULL, way});
        if (others.good && bad_share(others) < HUB_SHARE &&
            !scope_dismiss(cover->scope, cut, &tally))
            accuse(cover, HOST, cut);
    }
    free(own);
    free(siblings);
}

/* ---- Links ---- */

static void mark_bad_ends(const struct cover *cover, struct cut cut, bool *senders, bool *receivers)
{
    const struct scope *scope = cover->scope;

    for (int i = 0; i < scope->count; i++) {
        int from = scope->members[i];
        for (int j = 0; cut.near[from] && j < scope->count; j++)
            if (cut.far[scope->members[j]] && scope_grade(scope, from, scope->members[j]) == BAD)
                senders[from] = receivers[scope->members[j]] = true;
    }
}

/* A link is to blame only if each of its ends does well with others. */
static void examine_ends(const struct cover *cover, struct culprit *link)
{
    struct tally ends[] = {scope_tally(cover->scope, (struct cut){link->near, NULL, OUT}),
                           scope_tally(cover->scope, (struct cut){link->far, NULL, IN})};

    for (int i = 0; i < 2; i++) {
        link->ambiguous |= !ends[i].good;
        if (ends[i].good < 2 && !link->witness)
            link->witness = ends[i].doubtful;
    }
}

static void blame_link(struct cover *cover, int from, int to, bool by_host)
{
    bool *near = mark_unit(cover, from, by_host), *far = mark_unit(cover, to, by_host);
    bool *senders = allocate(cover->ranks, 1), *receivers = allocate(cover->ranks, 1);
    struct cut cut = {near, far, OUT};
    struct tally tally = scope_tally(cover->scope, cut);

    scope_dismiss(cover->scope, cut, &tally);
    mark_bad_ends(cover, cut, senders, receivers);
    if (memchr(senders, true, cover->ranks))
        examine_ends(cover, accuse(cover, LINK, (struct cut){senders, receivers, OUT}));
    free(near);
    free(far);
    free(senders);
    free(receivers);
}

static void blame_links(struct cover *cover)
{
    struct scope *scope = cover->scope;
    struct cut all = {cover->everyone, cover->everyone, OUT};
    bool by_host = scope->node < 0 && (cover->units > 2 || scope_tally(scope, all).bad > FEW_PAIRS);
    bool *rest = allocate(cover->ranks, sizeof *rest);
    int end = cover->verdict->count + LINKS_LISTED;

    for (int i = 0; i < scope->count && cover->verdict->count < end; i++) {
        for (int j = i + 1; j < scope->count && cover->verdict->count < end; j++) {
            int a = scope->members[i], b = scope->members[j];
            if (scope_grade(scope, a, b) == BAD)
                blame_link(cover, a, b, by_host);
            if (scope_grade(scope, b, a) == BAD)
                blame_link(cover, b, a, by_host);
        }
    }
    mark_bad_ends(cover, all, rest, rest);
    if (memchr(rest, true, cover->ranks))
        accuse(cover, REST, (struct cut){rest, rest, OUT});
    free(rest);
}

/* Returns whether bad pairs are left. */
static bool blame_all(struct cover *cover)
{
    struct scope *scope = cover->scope;
    struct cut all = {cover->everyone, cover->everyone, OUT};
    struct tally tally = scope_tally(scope, all);

    cover->known = tally.bad + tally.good;
    cover->units = count_units(cover, cover->everyone, true);
    if (tally.bad > tally.good + tally.masked && scope_dismiss(scope, all, &tally))
        return true;
    if (!tally.bad || tally.good || tally.masked || cover->units < 3)
        return tally.bad;
    bool *involved = allocate(cover->ranks, sizeof *involved);
    mark_bad_ends(cover, all, involved, involved);
    accuse(cover, ALL, (struct cut){involved, involved, OUT})->ambiguous = true;
    free(involved);
    return false;
}

void scope_cover(struct scope *scope, struct verdict *verdict)
{
    size_t ranks = (size_t)scope->pairs->ranks;
    struct cover cover = {scope, verdict, ranks, .everyone = memset(allocate(ranks, 1), 1, ranks)};

    if (blame_all(&cover)) {
        for (int i = 0; scope->node < 0 && i < scope->count; i++)
            if (scope->troubles[scope->members[i]] > 1)
                blame_rank(&cover, scope->members[i]);
        blame_hosts(&cover);
        blame_links(&cover);
    }
    free(cover.everyone);
}
