/* Sums up the pairs of a matrix. */
#include "analyze/matrix.h"

#include "common/samples.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { KINDS_MAX = 256, REASONS_LISTED = 3 };

/* The working pairs that took one kind of path. */
struct path_kind {
    const struct pair *first;
    struct path_summary summary;
    struct samples rates, latencies;
    struct string_set reasons; /* without their digits */
};

struct path_kinds {
    const struct pairs *pairs;
    ARRAY(struct path_kind) list;
};

/* NULL for a pair that does not work, or when there are too many kinds. */
static struct path_kind *kind_of(struct path_kinds *kinds, const struct pair *pair)
{
    if (!pair_works(pair))
        return NULL;
    bool local = pair_is_local(kinds->pairs, pair);
    array_each(kind, kinds->list)
        if (kind->first->rail == pair->rail && kind->first->transport == pair->transport &&
            kind->first->method == pair->method && kind->summary.local == local)
            return kind;
    if (kinds->list.count == KINDS_MAX)
        return NULL;
    struct path_kind *kind = ARRAY_ADD(kinds->list);
    kind->first = pair;
    kind->summary = (struct path_summary){text_by_id(pair->transport), text_by_id(pair->method),
                                          local, .rail = pair->rail};
    return kind;
}

/* Reasons that differ only in ranks, pids, addresses or namespace ids are one reason. */
static void count_reason(struct path_kind *kind, const struct pair *pair)
{
    struct path_summary *summary = &kind->summary;
    const char *reason = text_by_id(pair->reason);
    char *words = allocate(strlen(reason) + 1, 1), *to = words;

    for (const char *each = reason; *each; each++)
        if (!isdigit((unsigned char)*each))
            *to++ = *each;
    size_t number = (size_t)string_set_add(&kind->reasons, words);
    if (number < summary->reasons.count)
        summary->reasons.all[number].pairs++;
    else if (number < REASONS_LISTED)
        *ARRAY_ADD(summary->reasons) = (struct path_reason){pair->from, pair->to, 1, reason};
    summary->other_reasons = (long)(kind->reasons.strings.count - summary->reasons.count);
    free(words);
}

static void add_figure(struct samples *samples, float figure)
{
    if (figure > 0)
        samples_add(samples, figure);
}

/* Frees the samples. */
static double take_median(struct samples *samples)
{
    double median = round_figure(samples_quantile(samples, 0.5));

    samples_free(samples);
    return median;
}

static void give_shares(struct path_kinds *kinds)
{
    array_each(pair, *kinds->pairs) {
        const struct path_kind *kind = kind_of(kinds, pair);
        if (kind && !pair->share[BANDWIDTH] && kind->summary.bytes_per_s > 0)
            pair->share[BANDWIDTH] =
                (float)(pair->together.bytes_per_s / kind->summary.bytes_per_s);
        if (kind && !pair->share[LATENCY] && pair->together.median_us > 0)
            pair->share[LATENCY] = (float)(kind->summary.median_us / pair->together.median_us);
    }
}

/* A rank's figures over the network, and within its host. The second count only without the first.
 */
static double take_rank_median(struct samples figures[2])
{
    double network = take_median(&figures[false]), local = take_median(&figures[true]);

    return isnan(network) ? local : network;
}

static void set_rank_medians(struct result *result)
{
    const struct pairs *pairs = result->matrix.pairs;
    struct {
        struct samples sent[2], received[2], latencies[2];
    } *of = allocate((size_t)pairs->ranks, sizeof *of);

    array_each(pair, *pairs) {
        bool local = pair_is_local(pairs, pair);
        /* The other networks may be far slower than the one that the library chose. */
        if (pair->rail && !*rail_name(&result->matrix, 0))
            continue;
        add_figure(&of[pair->from].sent[local], pair->together.bytes_per_s);
        add_figure(&of[pair->to].received[local], pair->together.bytes_per_s);
        add_figure(&of[pair->from].latencies[local], pair->together.median_us);
    }
    for (int i = 0; i < pairs->ranks; i++) {
        struct result_rank *rank = &result->ranks.all[i];
        rank->bytes_per_s = take_rank_median(of[i].sent);
        rank->received_bytes_per_s = take_rank_median(of[i].received);
        rank->median_us = take_rank_median(of[i].latencies);
    }
    free(of);
}

void summarize_paths(struct result *result)
{
    struct matrix_result *matrix = &result->matrix;
    struct path_kinds kinds = {.pairs = matrix->pairs};

    matrix->pairs_tested = 0;
    array_each(pair, *matrix->pairs) {
        struct path_kind *kind = kind_of(&kinds, pair);
        matrix->pairs_tested += pair->outcome != UNTESTED;
        if (!kind)
            continue;
        kind->summary.pairs++;
        add_figure(&kind->rates, pair->together.bytes_per_s);
        add_figure(&kind->latencies, pair->together.median_us);
        if (pair->reason)
            count_reason(kind, pair);
    }
    array_each(old, matrix->paths)
        free(old->reasons.all);
    ARRAY_RESET(matrix->paths);
    array_each(kind, kinds.list) {
        kind->summary.bytes_per_s = take_median(&kind->rates);
        kind->summary.median_us = take_median(&kind->latencies);
        *ARRAY_ADD(matrix->paths) = kind->summary;
        string_set_free(&kind->reasons);
    }
    if (matrix->measured) {
        give_shares(&kinds);
        set_rank_medians(result);
    }
    free(kinds.list.all);
}
