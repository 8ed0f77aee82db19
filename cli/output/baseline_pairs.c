/* What has got worse in a result of `check` or `perf matrix`. One pair's figure is too noisy to go
 * by, so it compares the medians of each kind of path and of each port, and which pairs are bad. */
#include "output/baseline.h"

#include "common/samples.h"

#include <stdlib.h>
#include <string.h>

enum { SENT, RECEIVED, DELAY, FIELDS };

static const char *const fields[] = {"bytes_per_s", "received_bytes_per_s", "median_us"};

static const char *rail_name(const struct report *report, int rail)
{
    const json_t *name = json_array_get(json_object_get(report->root, "rails"), (size_t)rail);

    return json_is_string(name) ? json_string_value(name) : "";
}

/* What it was in the old result, or -1. */
static int former_rail(const struct comparison *comparison, int rail)
{
    for (int old = 0; old < comparison->old->pairs->rails; old++)
        if (strcmp(rail_name(comparison->old, old), rail_name(comparison->report, rail)) == 0)
            return old;
    return -1;
}

static void find_missing_rails(struct comparison *comparison)
{
    for (int old = 0; old < comparison->old->pairs->rails; old++) {
        const char *name = rail_name(comparison->old, old);
        bool found = false;
        for (int rail = 0; rail < comparison->report->pairs->rails; rail++)
            found |= strcmp(rail_name(comparison->report, rail), name) == 0;
        if (!found)
            baseline_worse(comparison, NULL, "the port %s was tested before, and is now missing",
                           name);
    }
}

static bool is_same_path(const struct comparison *comparison, const json_t *path, const json_t *old)
{
    return former_rail(comparison, (int)field_number(path, "rail")) == field_number(old, "rail") &&
           json_equal(json_object_get(path, "local"), json_object_get(old, "local"));
}

/* The one with the most pairs, among those on the same rail and as local as `like`. */
static const json_t *chief_path(const struct comparison *comparison, const json_t *like, bool old)
{
    const json_t *root = (old ? comparison->old : comparison->report)->root, *path, *chief = NULL;
    size_t index;

    json_array_foreach(json_object_get(root, "paths"), index, path) {
        bool alike =
            old ? is_same_path(comparison, like, path)
                : field_number(path, "rail") == field_number(like, "rail") &&
                      json_equal(json_object_get(path, "local"), json_object_get(like, "local"));
        if (alike && field_number(path, "pairs") > field_number(chief, "pairs"))
            chief = path;
    }
    return chief;
}

static void compare_path(struct comparison *comparison, const json_t *path, const json_t *old)
{
    const char *rail = rail_name(comparison->report, (int)field_number(path, "rail"));
    char *name = new_text(
        "%s%s%s", json_is_true(json_object_get(path, "local")) ? "within hosts" : "between hosts",
        *rail ? " on " : "", rail);
    struct words change;

    comparison->compared++;
    if (strcmp(field_text(path, "transport"), field_text(old, "transport")) != 0 &&
        strcmp(field_text(path, "transport"), "tcp") == 0)
        baseline_worse(comparison, NULL, "%s, most pairs went from %s to tcp", name,
                       field_text(old, "transport"));
    for (int field = SENT; field < FIELDS; field++)
        if (field_number(path, fields[field]) > 0 &&
            baseline_has_worsened(fields[field], field_number(old, fields[field]),
                                  field_number(path, fields[field]), &change))
            baseline_worse(comparison, NULL, "%s as a whole, the median %s", name, change.text);
    free(name);
}

/* ---- Ranks ---- */

/* Its median now over that before; 0 if either is unknown. */
static double change_of(const struct comparison *comparison, int rank, const char *field,
                        double *before)
{
    const json_t *old = json_array_get(comparison->old->ranks, (size_t)comparison->former[rank]);

    *before = field_number(old, field);
    return *before > 0
               ? field_number(json_array_get(comparison->report->ranks, (size_t)rank), field) /
                     *before
               : 0;
}

/* A change that all ranks share has been told already. Marks the ranks that it names. */
static void compare_ranks(struct comparison *comparison, int field, bool *named)
{
    static const char *const roles[] = {" as a sender", " as a receiver", ""};
    const struct report *report = comparison->report;
    struct samples changes = {0};
    struct words change;
    double before, ratio;

    for (int rank = 0; rank < report->pairs->ranks; rank++)
        if ((ratio = change_of(comparison, rank, fields[field], &before)) > 0)
            samples_add(&changes, ratio);
    double common = samples_quantile(&changes, field == DELAY ? 0.25 : 0.75);
    comparison->compared += (long)changes.count;
    for (int rank = 0; rank < report->pairs->ranks; rank++) {
        if ((ratio = change_of(comparison, rank, fields[field], &before)) <= 0 ||
            !baseline_has_worsened(fields[field], common, ratio, &change) ||
            !baseline_has_worsened(fields[field], before, before * ratio, &change))
            continue;
        named[rank] = true;
        baseline_worse(comparison, json_pack("[i]", rank), "%s (rank %d)%s: the median %s",
                       report_host(report->root, rank), rank, roles[field], change.text);
    }
    samples_free(&changes);
}

/* ---- Pairs ---- */

static int by_place(const void *a, const void *b)
{
    const struct pair *first = a, *second = b;

    return first->rail != second->rail   ? first->rail - second->rail
           : first->from != second->from ? first->from - second->from
                                         : first->to - second->to;
}

static int badness(const struct pair *pair)
{
    return !pair ? 0 : pair->outcome > SLOW ? 3 : pair->fallback ? 2 : pair->outcome == SLOW;
}

/* In order. An abridged result has these too. */
static struct pairs *bad_pairs_of(const struct pairs *pairs)
{
    struct pairs *bad = pairs_new(0, 0);

    for (const struct pair *pair = pairs->all; pair < pairs->all + pairs->count; pair++)
        if (badness(pair))
            pairs_add(bad, pair);
    qsort(bad->all, bad->count, sizeof *bad->all, by_place);
    return bad;
}

static bool has_turned_bad(const struct comparison *comparison, const struct pairs *was_bad,
                           const struct pair *pair)
{
    if (!badness(pair) || pair->outcome == LOST || former_rail(comparison, pair->rail) < 0)
        return false;
    struct pair key = {.from = comparison->former[pair->from],
                       .to = comparison->former[pair->to],
                       .rail = (uint8_t)former_rail(comparison, pair->rail)};
    const struct pair *old = bsearch(&key, was_bad->all, was_bad->count, sizeof key, by_place);
    return key.from >= 0 && key.to >= 0 && badness(pair) > badness(old);
}

static void tell_turned(struct comparison *comparison, const struct pair *pair, int rank,
                        long count)
{
    static const char *const states[] = {"", "slow", "falling back to TCP", "failing"};
    const json_t *root = comparison->report->root;
    const char *rail = rail_name(comparison->report, pair->rail);
    int low = pair->from < pair->to ? pair->from : pair->to;

    if (count > 2)
        baseline_worse(comparison, json_pack("[i]", rank),
                       "%ld pairs of %s (rank %d) are newly %s%s%s", count, report_host(root, rank),
                       rank, states[badness(pair)], *rail ? " on " : "", rail);
    else
        baseline_worse(comparison, json_pack("[ii]", low, pair->from + pair->to - low),
                       "the pair from %s to %s is newly %s%s%s", report_host(root, pair->from),
                       report_host(root, pair->to), states[badness(pair)], *rail ? " on " : "",
                       rail);
}

/* Each is told under the end that has more of them. */
static void compare_bad_pairs(struct comparison *comparison, bool *named)
{
    const struct pairs *pairs = comparison->report->pairs;
    struct pairs *was_bad = bad_pairs_of(comparison->old->pairs), *turned = pairs_new(0, 0);
    long *counts = allocate((size_t)pairs->ranks, sizeof *counts);

    for (const struct pair *pair = pairs->all; pair < pairs->all + pairs->count; pair++) {
        if (!has_turned_bad(comparison, was_bad, pair) ||
            (pair->outcome == SLOW && (named[pair->from] || named[pair->to])))
            continue;
        pairs_add(turned, pair);
        counts[pair->from]++;
        counts[pair->to]++;
    }
    for (size_t i = 0; i < turned->count; i++) {
        const struct pair *pair = &turned->all[i];
        int rank = labs(counts[pair->from]) >= labs(counts[pair->to]) ? pair->from : pair->to;
        if (counts[rank] > 0)
            tell_turned(comparison, pair, rank, counts[rank]);
        if (counts[rank] > 2) /* told, once for all */
            counts[rank] = -counts[rank];
    }
    free(counts);
    pairs_free(was_bad);
    pairs_free(turned);
}

void baseline_compare_pairs(struct comparison *comparison)
{
    int ranks = comparison->report->pairs->ranks;
    bool *named = allocate((size_t)ranks, sizeof *named);
    const json_t *path, *old;
    size_t index;

    find_missing_rails(comparison);
    json_array_foreach(json_object_get(comparison->report->root, "paths"), index, path)
        if (chief_path(comparison, path, false) == path &&
            (old = chief_path(comparison, path, true)))
            compare_path(comparison, path, old);
    for (int field = SENT; field < FIELDS; field++)
        compare_ranks(comparison, field, named);
    compare_bad_pairs(comparison, named);
    comparison->compared += comparison->listed;
    free(named);
}
