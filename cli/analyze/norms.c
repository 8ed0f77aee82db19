/* What is usual for each kind of path. */
#include "analyze/norms.h"

#include "common/samples.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A rate is bad below a share of the usual one. That share is MILDEST on a quiet fabric, and falls
 * with the noise, which is counted in standard deviations of the rate's logarithm. */
#define MILDEST 0.65
#define TOGETHER_DEVIATIONS 4
#define TOGETHER_HARSHEST 0.27
#define ALONE_DEVIATIONS 3
#define ALONE_HARSHEST 0.4
/* Within a host, the places of two cores alone can make a factor of two. */
#define LOCAL_LIMIT 0.27
#define LATENCY_LIMIT (1 / 3.0)

/* A minority that is this much faster than the rest, on this share of the ranks, sets the norm. */
#define ELITE_FACTOR 2.5
#define ELITE_RANKS 0.2

/* A quarter of the gaps between two draws of a normal distribution are below this many of its
 * standard deviations. */
#define QUARTILE_GAP 0.45

enum { FEWEST_GAPS = 8, RDMA_SLACK_US = 1, KERNEL_SLACK_US = 25 };

/* Speeds, and the gaps between successive ones. Unlike distances from a median, the smaller gaps
 * show the noise even when many hosts are bad. */
struct series {
    struct samples speeds, gaps;
    double last;
};

struct evidence {
    struct series together, alone;
    struct samples usual;
};

double norm_speed(const struct norm *norm, const struct figures *figures, enum metric metric)
{
    /* Other work on a host lengthens some round trips; a fault lengthens them all. */
    double latency = figures->min_us ? figures->min_us : figures->median_us;

    if (metric == BANDWIDTH)
        return figures->bytes_per_s;
    return latency > 0 ? 1 / (latency + norm->slack_us) : 0;
}

void norm_set_speed(const struct norm *norm, struct figures *figures, enum metric metric,
                    double speed)
{
    if (metric == BANDWIDTH)
        figures->bytes_per_s = (float)speed;
    else
        figures->min_us = speed > 0 ? (float)fmax(1 / speed - norm->slack_us, 1e-3) : 0;
}

static uint8_t find_kind(struct norms *norms, const struct pair *pair)
{
    const char *transport = pairs_text(norms->pairs, pair->transport);
    bool local = pair_is_local(norms->pairs, pair), shm = strcmp(transport, "shm") == 0;
    int kind = 0;

    /* Only for shm does the method decide the speed: for tcp it is just an interface's name. */
    for (; kind < norms->count; kind++) {
        const struct pair *first = norms->all[kind].first;
        if (first->rail == pair->rail && first->transport == pair->transport &&
            norms->all[kind].local == local && (!shm || first->method == pair->method))
            return (uint8_t)kind;
    }
    bool in_kernel = local || strcmp(transport, "tcp") == 0;
    if (kind < NORMS_MAX)
        norms->all[norms->count++] = (struct norm){
            .first = pair, .local = local, .slack_us = in_kernel ? KERNEL_SLACK_US : RDMA_SLACK_US};
    return (uint8_t)kind;
}

static void series_add(struct series *series, double speed)
{
    if (speed <= 0)
        return;
    samples_add(&series->speeds, speed);
    if (series->last > 0)
        samples_add(&series->gaps, fmax(speed / series->last, series->last / speed));
    series->last = speed;
}

static double series_noise(struct series *series)
{
    return series->gaps.count ? log(samples_quantile(&series->gaps, 0.25)) / QUARTILE_GAP : 0;
}

static void series_free(struct series *series)
{
    samples_free(&series->speeds);
    samples_free(&series->gaps);
}

static double limit_for(double noise, double deviations, double harshest)
{
    return fmax(harshest, fmin(MILDEST, exp(-deviations * noise)));
}

static struct level find_level(const struct norm *norm, enum metric metric, struct evidence *seen)
{
    struct level level = {samples_quantile(&seen->together.speeds, USUAL_QUANTILE),
                          samples_quantile(&seen->usual, 0.5), LATENCY_LIMIT, LATENCY_LIMIT};
    double noise = series_noise(&seen->together);
    double lone_noise = seen->alone.gaps.count < FEWEST_GAPS ? noise : series_noise(&seen->alone);

    if (metric == BANDWIDTH && norm->local) {
        level.together_limit = level.alone_limit = LOCAL_LIMIT;
    } else if (metric == BANDWIDTH) {
        level.together_limit = limit_for(noise, TOGETHER_DEVIATIONS, TOGETHER_HARSHEST);
        level.alone_limit = limit_for(lone_noise, ALONE_DEVIATIONS, ALONE_HARSHEST);
    } else if (level.together < level.alone) {
        /* Pairs that queue for CPUs in their rounds differ by as much as that slows them. */
        level.together_limit *= level.together / level.alone;
    }
    return level;
}

static void find_levels(struct norms *norms, enum metric metric)
{
    const struct pairs *pairs = norms->pairs;
    struct evidence *all = allocate(NORMS_MAX, sizeof *all);

    for (size_t i = 0; i < pairs->count; i++) {
        const struct pair *pair = &pairs->all[i];
        const struct norm *norm = norm_of(norms, pair);
        if (!norm->first)
            continue;
        struct evidence *seen = &all[norms->kinds[i]];
        double usual = norm_speed(norm, &pair->usual, metric);
        series_add(&seen->together, norm_speed(norm, &pair->together, metric));
        if (usual > 0)
            samples_add(&seen->usual, usual);
        /* A slow receiver's pairs alternate with good ones, and would pass for noise. */
        if (usual > 0 && !pair->strikes[metric])
            series_add(&seen->alone, norm_speed(norm, &pair->alone, metric) / usual);
    }
    for (int kind = 0; kind < norms->count; kind++) {
        norms->all[kind].levels[metric] = find_level(&norms->all[kind], metric, &all[kind]);
        series_free(&all[kind].together);
        series_free(&all[kind].alone);
        samples_free(&all[kind].usual);
    }
    free(all);
}

/* When nearly all is slow, the quantile is slow too, and only a few pairs show what is possible. */
static void heed_elite(struct norms *norms, struct norm *norm)
{
    const struct pairs *pairs = norms->pairs;
    struct level *level = &norm->levels[BANDWIDTH];
    double bar = ELITE_FACTOR * level->together;
    bool *fast = allocate((size_t)pairs->ranks, sizeof *fast);
    struct samples rates = {0};
    int ranks = 0;

    for (const struct pair *pair = pairs->all; pair < pairs->all + pairs->count; pair++) {
        if (pair->together.bytes_per_s <= bar || norm_of(norms, pair) != norm)
            continue;
        samples_add(&rates, pair->together.bytes_per_s);
        /* Chance does not favour both directions of a pair. */
        if (!fast[pair->from] && !pair->repeated &&
            pair_at(pairs, pair->rail, pair->to, pair->from)->together.bytes_per_s > bar) {
            fast[pair->from] = true;
            ranks++;
        }
    }
    if (ranks >= 2 && ranks >= ELITE_RANKS * pairs->ranks)
        level->together = samples_quantile(&rates, 0.5);
    samples_free(&rates);
    free(fast);
}

struct norms *norms_find(const struct pairs *pairs, struct standards standards)
{
    struct norms *norms = allocate(1, sizeof *norms);

    norms->pairs = pairs;
    norms->standards = standards;
    norms->kinds = allocate(pairs->count, 1);
    for (size_t i = 0; i < pairs->count; i++)
        norms->kinds[i] = pair_works(&pairs->all[i]) ? find_kind(norms, &pairs->all[i]) : NORMS_MAX;
    for (enum metric metric = 0; metric < METRICS; metric++)
        find_levels(norms, metric);
    for (struct norm *norm = norms->all; norm < norms->all + norms->count; norm++)
        if (norm->levels[BANDWIDTH].together_limit > 1 / ELITE_FACTOR)
            heed_elite(norms, norm);
    return norms;
}

void norms_free(struct norms *norms)
{
    free(norms->kinds);
    free(norms);
}

bool norms_missed_by(const struct norms *norms, const struct figures *figures, enum metric metric)
{
    if (metric == BANDWIDTH)
        return figures->bytes_per_s > 0 && figures->bytes_per_s < norms->standards.min_bandwidth;
    return norms->standards.max_latency > 0 &&
           figures->median_us > 1e6 * norms->standards.max_latency;
}

static double share_together(const struct norm *norm, const struct pair *pair, enum metric metric)
{
    double usual = norm->levels[metric].together;

    return usual > 0 ? norm_speed(norm, &pair->together, metric) / usual : 0;
}

static double share_alone(const struct norm *norm, const struct pair *pair, enum metric metric)
{
    double usual = norm_speed(norm, &pair->usual, metric);

    return usual > 0 ? norm_speed(norm, &pair->alone, metric) / usual : 0;
}

double norms_share(const struct norms *norms, const struct pair *pair, enum metric metric)
{
    double alone = share_alone(norm_of(norms, pair), pair, metric);

    return alone > 0 ? alone : share_together(norm_of(norms, pair), pair, metric);
}

enum grade norms_grade(const struct norms *norms, const struct pair *pair, enum metric metric)
{
    const struct norm *norm = norm_of(norms, pair);
    const struct level *level = &norm->levels[metric];
    double together = share_together(norm, pair, metric), alone = share_alone(norm, pair, metric);

    if (together <= 0)
        return UNKNOWN;
    bool seemed_bad =
        together < level->together_limit || norms_missed_by(norms, &pair->together, metric);
    if (alone > 0 && (alone < level->alone_limit || norms_missed_by(norms, &pair->alone, metric)))
        return BAD;
    if (alone > 0)
        return seemed_bad ? CLEARED : GOOD;
    if (seemed_bad)
        return BAD;
    return together * level->together < level->alone_limit * level->alone ? MASKED : GOOD;
}
