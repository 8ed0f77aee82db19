/* What a result says of its pairs as a whole. */
#include "output/digest.h"

#include "common/samples.h"
#include "output/entry.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { KINDS_MAX = 256, REASONS_KEPT = 3 };

/* The working pairs that took one kind of path. */
struct kind {
    const struct pair *first;
    bool local;
    json_int_t count;
    struct samples rates, latencies;
    double rate, latency; /* the medians */
    json_t *reasons;      /* by their shape */
};

struct kinds {
    const struct pairs *pairs;
    int count;
    struct kind all[KINDS_MAX];
};

/* NULL for a pair that does not work, or when there are too many kinds. */
static struct kind *kind_of(struct kinds *kinds, const struct pair *pair)
{
    if (!pair_works(pair))
        return NULL;
    bool local = pair_is_local(kinds->pairs, pair);
    for (struct kind *kind = kinds->all; kind < kinds->all + kinds->count; kind++)
        if (kind->first->rail == pair->rail && kind->first->transport == pair->transport &&
            kind->first->method == pair->method && kind->local == local)
            return kind;
    if (kinds->count == KINDS_MAX)
        return NULL;
    kinds->all[kinds->count] =
        (struct kind){.first = pair, .local = local, .reasons = json_object()};
    return &kinds->all[kinds->count++];
}

/* Reasons that differ only in ranks, pids, addresses or namespace ids are one reason. */
static void count_reason(struct kind *kind, const struct pair *pair, const char *reason)
{
    char *shape = allocate(strlen(reason) + 1, 1), *to = shape;

    for (const char *each = reason; *each; each++)
        if (!isdigit((unsigned char)*each))
            *to++ = *each;
    json_t *count = json_object_get(json_object_get(kind->reasons, shape), "pairs");
    if (count)
        json_integer_set(count, json_integer_value(count) + 1);
    else
        json_object_set_new(kind->reasons, shape,
                            json_pack("{si si si ss}", "from", pair->from, "to", pair->to, "pairs",
                                      1, "text", reason));
    free(shape);
}

static void add_figure(struct samples *samples, float figure)
{
    if (figure > 0)
        samples_add(samples, figure);
}

/* Also takes the medians, and frees what they were taken from. */
static json_t *sum_up(const struct pairs *pairs, struct kind *kind)
{
    json_t *reasons = json_array(), *reason;
    const char *shape;

    json_object_foreach(kind->reasons, shape, reason)
        if (json_array_size(reasons) < REASONS_KEPT)
            json_array_append(reasons, reason);
    kind->rate = samples_quantile(&kind->rates, 0.5);
    kind->latency = samples_quantile(&kind->latencies, 0.5);
    json_t *path = json_pack(
        "{ss ss sb si sI so so so sI}", "transport", pairs_text(pairs, kind->first->transport),
        "method", pairs_text(pairs, kind->first->method), "local", kind->local, "rail",
        kind->first->rail, "pairs", kind->count, "median_us", entry_figure(kind->latency),
        "bytes_per_s", entry_figure(kind->rate), "reasons", reasons, "other_reasons",
        (json_int_t)(json_object_size(kind->reasons) - json_array_size(reasons)));
    samples_free(&kind->rates);
    samples_free(&kind->latencies);
    json_decref(kind->reasons);
    return path;
}

static void give_shares(struct kinds *kinds)
{
    const struct pairs *pairs = kinds->pairs;

    for (struct pair *pair = pairs->all; pair < pairs->all + pairs->count; pair++) {
        const struct kind *kind = kind_of(kinds, pair);
        if (kind && !pair->share[BANDWIDTH] && kind->rate > 0)
            pair->share[BANDWIDTH] = (float)(pair->together.bytes_per_s / kind->rate);
        if (kind && !pair->share[LATENCY] && pair->together.median_us > 0)
            pair->share[LATENCY] = (float)(kind->latency / pair->together.median_us);
    }
}

/* Over the network, unless a rank has no pair there. */
static void add_medians(const struct pairs *pairs, json_t *ranks)
{
    enum { SENT, RECEIVED, DELAY, FIELDS };
    static const char *const names[] = {"bytes_per_s", "received_bytes_per_s", "median_us"};
    struct samples(*figures)[2][FIELDS] = allocate((size_t)pairs->ranks, sizeof *figures);

    for (const struct pair *pair = pairs->all; pair < pairs->all + pairs->count; pair++) {
        bool local = pair_is_local(pairs, pair);
        add_figure(&figures[pair->from][local][SENT], pair->together.bytes_per_s);
        add_figure(&figures[pair->to][local][RECEIVED], pair->together.bytes_per_s);
        add_figure(&figures[pair->from][local][DELAY], pair->together.median_us);
    }
    for (int rank = 0; rank < pairs->ranks; rank++) {
        for (int field = 0; field < FIELDS; field++) {
            struct samples *far = &figures[rank][false][field], *near = &figures[rank][true][field];
            json_object_set_new(json_array_get(ranks, (size_t)rank), names[field],
                                entry_figure(samples_quantile(far->count ? far : near, 0.5)));
            samples_free(far);
            samples_free(near);
        }
    }
    free(figures);
}

void digest_pairs(struct report *report)
{
    const struct pairs *pairs = report->pairs;
    struct kinds *kinds = allocate(1, sizeof *kinds);
    json_t *paths = json_array();
    json_int_t tested = 0;

    kinds->pairs = pairs;
    for (const struct pair *pair = pairs->all; pair < pairs->all + pairs->count; pair++) {
        struct kind *kind = kind_of(kinds, pair);
        tested += pair->outcome != UNTESTED;
        if (!kind)
            continue;
        kind->count++;
        add_figure(&kind->rates, pair->together.bytes_per_s);
        add_figure(&kind->latencies, pair->together.median_us);
        if (pair->reason)
            count_reason(kind, pair, pairs_text(pairs, pair->reason));
    }
    for (int i = 0; i < kinds->count; i++)
        json_array_append_new(paths, sum_up(pairs, &kinds->all[i]));
    json_object_set_new(report->root, "pairs_tested", json_integer(tested));
    json_object_set_new(report->root, "paths", paths);
    if (report->layout->measures_pairs) {
        give_shares(kinds);
        add_medians(pairs, report->ranks);
    }
    free(kinds);
}
