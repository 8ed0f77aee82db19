/* Tests pairs again until the verdict is sure. */
#include "analyze/inquiry.h"

#include "common/samples.h"

#include <math.h>
#include <stdlib.h>

enum {
    RECENT = 9,
    /* The limit on the rounds of an inquiry, which only a fabric in chaos comes near. */
    ROUNDS_AT_LEAST = 800,
    ROUNDS_FOR_EACH_PORT = 30,
};

/* The last speeds of good pairs of one kind, alone. Their median follows the hosts' other load. */
struct recent {
    const struct pair *kind; /* the first pair of its norm */
    int next;
    double speeds[METRICS][RECENT];
};

struct inquiry {
    struct pairs *pairs;
    const struct prober *prober;
    struct verdict verdict;
    struct recent recents[NORMS_MAX + 1];
    size_t cursor; /* the last pair that served as a control */
    long rounds_left;
};

static bool run(struct inquiry *inquiry, struct probe *probes, int count)
{
    if (inquiry->rounds_left-- > 0 && !inquiry->prober->run(inquiry->prober->arg, probes, count))
        inquiry->rounds_left = -1;
    /* With the full time limit, a failure is final. */
    for (int i = 0; i < count && inquiry->rounds_left >= 0; i++)
        probes[i].pair->repeated |= !pair_works(probes[i].pair);
    return inquiry->rounds_left >= 0;
}

static bool is_measured(const struct pair *pair)
{
    return pair_works(pair) && pair->together.bytes_per_s > 0;
}

/* ---- Each port once, alone ---- */

/* One across the network if there is any, and far away in the list, so likely in another rack. */
static struct pair *choose_pair_of(const struct pairs *pairs, int rail, int rank)
{
    struct pair *chosen = NULL;

    for (int i = 0; i < pairs->ranks && (!chosen || pair_is_local(pairs, chosen)); i++) {
        struct pair *pair =
            pair_at(pairs, rail, rank, (rank + pairs->ranks / 2 + i) % pairs->ranks);
        if (is_measured(pair) && (!chosen || !pair_is_local(pairs, pair)))
            chosen = pair;
    }
    return chosen;
}

static void set_usual(const struct norms *norms, const struct norm *norm, struct pair **tested,
                      int count)
{
    for (enum metric metric = 0; metric < METRICS; metric++) {
        struct samples speeds = {0};
        for (int i = 0; i < count; i++)
            if (norm_of(norms, tested[i]) == norm)
                samples_add(&speeds, norm_speed(norm, &tested[i]->alone, metric));
        double usual =
            fmax(samples_quantile(&speeds, USUAL_QUANTILE), norm->levels[metric].together);
        for (int i = 0; i < count; i++)
            if (norm_of(norms, tested[i]) == norm)
                norm_set_speed(norm, &tested[i]->usual, metric, usual);
        samples_free(&speeds);
    }
}

/* Pairs that share CPUs or uplinks hold each other back, and that can hide a slow port. */
static void test_each_port(struct inquiry *inquiry, struct standards standards)
{
    const struct pairs *pairs = inquiry->pairs;
    struct pair **tested = allocate((size_t)pairs->rails * (size_t)pairs->ranks, sizeof(void *));
    int count = 0;

    for (int port = 0; port < pairs->rails * pairs->ranks; port++) {
        struct probe probe = {.pair =
                                  choose_pair_of(pairs, port / pairs->ranks, port % pairs->ranks)};
        if (!probe.pair || !run(inquiry, &probe, 1) || !probe.figures.bytes_per_s)
            continue;
        probe.pair->alone = probe.figures;
        probe.pair->tries = 1;
        tested[count++] = probe.pair;
    }
    struct norms *norms = norms_find(pairs, standards);
    for (int kind = 0; kind < norms->count; kind++)
        set_usual(norms, &norms->all[kind], tested, count);
    norms_free(norms);
    free(tested);
}

/* ---- A slow pair, alone ---- */

static bool is_suspected(const struct inquiry *inquiry, const struct pair *pair)
{
    const struct verdict *verdict = &inquiry->verdict;

    for (int i = 0; i < verdict->count; i++)
        if (verdict->culprits[i].shape == HOST && is_slowness(verdict->culprits[i].symptom) &&
            culprit_covers(&verdict->culprits[i], inquiry->pairs, pair))
            return true;
    return false;
}

/* A good pair of the same kind, if possible one that has proved it alone. They take turns. */
static struct pair *choose_control(struct inquiry *inquiry, const struct pair *suspect)
{
    const struct pairs *pairs = inquiry->pairs;
    const struct norms *norms = inquiry->verdict.norms;

    for (int proved = 1; proved >= 0; proved--) {
        for (size_t i = 0; i < pairs->count; i++) {
            inquiry->cursor = (inquiry->cursor + 1) % pairs->count;
            struct pair *pair = &pairs->all[inquiry->cursor];
            if (pair->tries >= proved && pair != suspect && is_measured(pair) &&
                norm_of(norms, pair) == norm_of(norms, suspect) &&
                norms_grade(norms, pair, BANDWIDTH) != BAD &&
                norms_grade(norms, pair, LATENCY) != BAD && !is_suspected(inquiry, pair))
                return pair;
        }
    }
    return NULL;
}

static struct recent *recent_of(struct inquiry *inquiry, const struct norm *norm)
{
    struct recent *recent = &inquiry->recents[norm - inquiry->verdict.norms->all];

    for (enum metric metric = 0; metric < METRICS && recent->kind != norm->first; metric++)
        for (int i = 0; i < RECENT; i++)
            recent->speeds[metric][i] =
                fmax(norm->levels[metric].alone, norm->levels[metric].together);
    recent->kind = norm->first;
    return recent;
}

static double median_of(const double *speeds)
{
    float copy[RECENT];

    for (int i = 0; i < RECENT; i++)
        copy[i] = (float)speeds[i];
    return samples_quantile(&(struct samples){copy, RECENT, RECENT}, 0.5);
}

/* `control` is 0 if there was none. A pair keeps the try in which it compared best. */
static void record_try(const struct norms *norms, const struct probe *probe, enum metric metric,
                       double usual, double control)
{
    struct pair *pair = probe->pair;
    const struct norm *norm = norm_of(norms, pair);
    double speed = norm_speed(norm, &probe->figures, metric);
    double bar = norm->levels[metric].alone_limit * usual;
    bool missed = norms_missed_by(norms, &probe->figures, metric);

    if (speed <= 0 || usual <= 0)
        return;
    pair->strikes[metric] += missed || (speed < bar && (control >= bar || control <= 0));
    if (!pair->tries || speed / usual > norms_share(norms, pair, metric) ||
        (!missed && norms_missed_by(norms, &pair->alone, metric))) {
        norm_set_speed(norm, &pair->alone, metric, speed);
        norm_set_speed(norm, &pair->usual, metric, usual);
    }
    if (metric == LATENCY && (!pair->tries || probe->figures.median_us < pair->alone.median_us))
        pair->alone.median_us = probe->figures.median_us;
}

static void test_alone(struct inquiry *inquiry, struct pair *pair)
{
    const struct norms *norms = inquiry->verdict.norms;
    const struct norm *norm = norm_of(norms, pair);
    struct recent *recent = recent_of(inquiry, norm);
    struct probe probe = {.pair = pair}, control = {.pair = choose_control(inquiry, pair)};

    if (!run(inquiry, &probe, 1) || (control.pair && !run(inquiry, &control, 1)))
        return;
    for (enum metric metric = 0; metric < METRICS; metric++) {
        double speed = norm_speed(norm, &control.figures, metric);
        if (speed > 0)
            recent->speeds[metric][recent->next] = speed;
        record_try(norms, &probe, metric, median_of(recent->speeds[metric]), speed);
    }
    recent->next = (recent->next + 1) % RECENT;
    pair->tries += pair->tries < UINT8_MAX;
}

/* ---- Many pairs at once ---- */

static void keep_better(struct figures *kept, const struct figures *fresh)
{
    kept->bytes_per_s = fmaxf(kept->bytes_per_s, fresh->bytes_per_s);
    if (fresh->min_us > 0 && (kept->min_us <= 0 || fresh->min_us < kept->min_us))
        kept->min_us = fresh->min_us;
    if (fresh->median_us > 0 && (kept->median_us <= 0 || fresh->median_us < kept->median_us))
        kept->median_us = fresh->median_us;
}

struct waiting {
    struct pair **all;
    size_t count, capacity;
};

static void add_waiting(struct waiting *waiting, struct pair *pair)
{
    if (waiting->count == waiting->capacity)
        waiting->all =
            reallocate(waiting->all, waiting->capacity = 2 * waiting->count + 8, sizeof(void *));
    waiting->all[waiting->count++] = pair;
}

/* Tests as many as are disjoint, and leaves the others waiting. */
static void repeat_some(struct inquiry *inquiry, struct waiting *waiting)
{
    size_t ranks = (size_t)inquiry->pairs->ranks, left = 0;
    struct probe *probes = allocate(ranks, sizeof *probes);
    bool *busy = allocate(ranks, sizeof *busy);
    int count = 0;

    for (size_t i = 0; i < waiting->count; i++) {
        struct pair *pair = waiting->all[i];
        if (busy[pair->from] || busy[pair->to]) {
            waiting->all[left++] = pair;
            continue;
        }
        busy[pair->from] = busy[pair->to] = true;
        probes[count++].pair = pair;
    }
    waiting->count = left;
    for (bool ran = run(inquiry, probes, count); ran && count--;) {
        probes[count].pair->repeated = true;
        keep_better(&probes[count].pair->together, &probes[count].figures);
    }
    free(probes);
    free(busy);
}

/* Scattered slow pairs are mostly chance, and too many to test one by one. */
static void add_scattered(const struct inquiry *inquiry, const struct culprit *rest,
                          struct waiting *waiting)
{
    const struct pairs *pairs = inquiry->pairs;

    for (struct pair *pair = pairs->all; pair < pairs->all + pairs->count; pair++)
        if (!pair->repeated && !pair->tries && culprit_covers(rest, pairs, pair) &&
            verdict_grade(&inquiry->verdict, pair, rest->symptom) == BAD &&
            !is_suspected(inquiry, pair))
            add_waiting(waiting, pair);
}

/* Returns whether it tested anything. */
static bool hear_witnesses(struct inquiry *inquiry)
{
    const struct culprit *first = inquiry->verdict.culprits;
    struct waiting waiting = {0};

    for (int i = 0; i < inquiry->verdict.count; i++) {
        if (first[i].witness && !is_slowness(first[i].symptom))
            add_waiting(&waiting, first[i].witness);
        else if (first[i].shape == REST && is_slowness(first[i].symptom) && !first[i].confirmed)
            add_scattered(inquiry, &first[i], &waiting);
    }
    bool repeats = waiting.count, tested = repeats;
    while (waiting.count && inquiry->rounds_left > 0)
        repeat_some(inquiry, &waiting);
    free(waiting.all);
    for (int i = 0; i < inquiry->verdict.count && !repeats; i++) {
        if (first[i].witness && pair_works(first[i].witness))
            test_alone(inquiry, first[i].witness);
        tested |= first[i].witness != NULL;
    }
    return tested;
}

void inquire(struct pairs *pairs, struct standards standards, const struct prober *prober)
{
    struct inquiry *inquiry = allocate(1, sizeof *inquiry);

    inquiry->pairs = pairs;
    inquiry->prober = prober;
    inquiry->rounds_left = ROUNDS_AT_LEAST + ROUNDS_FOR_EACH_PORT * pairs->ranks * pairs->rails;
    test_each_port(inquiry, standards);
    for (bool unsure = true; unsure && inquiry->rounds_left > 0;) {
        inquiry->verdict = verdict_reach(pairs, standards);
        unsure = hear_witnesses(inquiry);
        verdict_free(&inquiry->verdict);
    }
    free(inquiry);
}
