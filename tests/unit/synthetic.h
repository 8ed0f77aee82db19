/* A synthetic fabric with noise and faults, which goes through the rounds and the retests. */
#ifndef WIREUP_TESTS_SYNTHETIC_H
#define WIREUP_TESTS_SYNTHETIC_H

#include "analyze/retest.h"
#include "unit.h"

#include <math.h>

enum { RANKS_MOST = 1000 };

#define LINE_RATE 1e10
#define LINE_LATENCY_US 2.0

struct noise {
    const char *name;
    double spread;   /* the standard deviation of a figure's logarithm */
    double dips;     /* the chance that a figure is 2 to 10 times worse */
    double bias;     /* the spread among hosts, which no test averages out */
    double crowding; /* how many times slower pairs are in their rounds */
    double spells;   /* the chance, at each test, that a spell of other load begins or ends */
    double queueing; /* if not 0, about how many times longer latencies are in the rounds */
};

/* What it does to the pairs from `senders` to `receivers`. */
struct fault {
    bool senders[RANKS_MOST], receivers[RANKS_MOST];
    enum outcome outcome; /* PASSED if it only slows them */
    double rate, delay;   /* factors; 0 for none */
};

struct fabric {
    struct pairs *pairs;
    struct noise noise;
    double speeds[RANKS_MOST];
    struct fault faults[6];
    int fault_count;
    bool loaded;
    long tests; /* after the rounds */
};

static inline double uniform(void)
{
    return ((double)below(1 << 30) + 0.5) / (1 << 30);
}

static inline double log_normal(double spread)
{
    return exp(spread * sqrt(-2 * log(uniform())) * cos(2 * M_PI * uniform()));
}

static inline double disturbance(const struct noise *noise)
{
    return log_normal(noise->spread) / (uniform() < noise->dips ? 2 + 8 * uniform() : 1);
}

static inline struct figures fabric_measure(struct fabric *fabric, struct pair *pair, bool alone)
{
    bool local = fabric->pairs->nodes[pair->from] == fabric->pairs->nodes[pair->to];
    double rate = LINE_RATE * (local ? 4 : 1), latency = LINE_LATENCY_US / (local ? 5 : 1);

    pair->outcome = PASSED;
    for (const struct fault *each = fabric->faults; each < fabric->faults + fabric->fault_count;
         each++) {
        if (local || !each->senders[pair->from] || !each->receivers[pair->to])
            continue;
        pair->outcome = (uint8_t)(each->outcome > pair->outcome ? each->outcome : pair->outcome);
        rate = fmin(rate, each->rate ? each->rate * LINE_RATE : rate);
        latency *= each->delay ? each->delay : 1;
    }
    if (pair->outcome != PASSED)
        return (struct figures){0};
    if (!alone && !local)
        rate = fmin(rate, LINE_RATE / fabric->noise.crowding);
    if (!alone && fabric->noise.queueing)
        latency += LINE_LATENCY_US * fabric->noise.queueing * log_normal(1);
    rate *= fmin(fabric->speeds[pair->from], fabric->speeds[pair->to]) * (fabric->loaded ? 0.5 : 1);
    latency /= disturbance(&fabric->noise);
    return (struct figures){(float)(rate * disturbance(&fabric->noise)), (float)(1.2 * latency),
                            (float)latency};
}

static inline bool fabric_probe(void *arg, struct pair_run *pair_runs, int count)
{
    struct fabric *fabric = arg;

    fabric->tests++;
    fabric->loaded ^= uniform() < fabric->noise.spells;
    for (int i = 0; i < count; i++)
        pair_runs[i].figures = fabric_measure(fabric, pair_runs[i].pair, count == 1);
    return true;
}

static inline struct fabric *fabric_new(int hosts, int ranks_each, struct noise noise)
{
    struct fabric *fabric = allocate(1, sizeof *fabric);

    fabric->noise = noise;
    fabric->pairs = pairs_new(hosts * ranks_each, 1);
    pairs_spread(fabric->pairs);
    for (int rank = 0; rank < hosts * ranks_each; rank++) {
        fabric->pairs->nodes[rank] = rank - rank % ranks_each;
        fabric->speeds[rank] =
            rank % ranks_each ? fabric->speeds[rank - 1] : log_normal(noise.bias);
    }
    return fabric;
}

static inline void fabric_free(struct fabric *fabric)
{
    pairs_free(fabric->pairs);
    free(fabric);
}

/* The pairs of a round share its spell of load. */
static inline void fabric_run_rounds(struct fabric *fabric)
{
    int ranks = fabric->pairs->ranks;

    for (int distance = 1; distance < ranks; distance++) {
        fabric->loaded ^= uniform() < fabric->noise.spells;
        for (int rank = 0; rank < ranks; rank++) {
            struct pair *pair = pair_at(fabric->pairs, 0, rank, (rank + distance) % ranks);
            pair->together = fabric_measure(fabric, pair, false);
        }
    }
}

static inline struct verdict fabric_judge(struct fabric *fabric, struct thresholds thresholds)
{
    fabric_run_rounds(fabric);
    retest_pairs(fabric->pairs, thresholds, &(struct pair_runner){fabric_probe, fabric});
    return verdict_find(fabric->pairs, thresholds);
}

#endif
