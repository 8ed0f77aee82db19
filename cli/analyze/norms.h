/* What is usual for each kind of path, and how a pair compares with its like. */
#ifndef WIREUP_CLI_ANALYZE_NORMS_H
#define WIREUP_CLI_ANALYZE_NORMS_H

#include "output/pairs.h"

/* The user's thresholds, in bytes a second and in seconds; or 0. */
struct standards {
    double min_bandwidth, max_latency;
};

enum grade {
    UNKNOWN,
    GOOD,
    CLEARED, /* bad in its round, but good alone */
    MASKED,  /* not bad for its round, yet too slow there to show that it would be good alone */
    BAD,
};

/* Both metrics are compared as speeds, so that more is always better. */
struct level {
    double together, alone; /* the usual speeds; `alone` is 0 until some were tested so */
    double together_limit, alone_limit; /* a pair is bad below these shares of them */
};

struct norm {
    const struct pair *first;
    bool local;
    double slack_us; /* added to a latency, so that a few microseconds more are no fault */
    struct level levels[METRICS];
};

enum { NORMS_MAX = 255 };

/* Kinds beyond NORMS_MAX have no figures to compare with. */
struct norms {
    const struct pairs *pairs;
    struct standards standards;
    int count;
    struct norm all[NORMS_MAX + 1];
    uint8_t *kinds; /* for each pair, its place in `all` */
};

struct norms *norms_find(const struct pairs *pairs, struct standards standards);
void norms_free(struct norms *norms);

static inline const struct norm *norm_of(const struct norms *norms, const struct pair *pair)
{
    return &norms->all[norms->kinds[pair - norms->pairs->all]];
}

/* 0 if it was not measured; and the other way round. */
double norm_speed(const struct norm *norm, const struct figures *figures, enum metric metric);
void norm_set_speed(const struct norm *norm, struct figures *figures, enum metric metric,
                    double speed);

bool norms_missed_by(const struct norms *norms, const struct figures *figures, enum metric metric);

/* Its speed over the usual one: alone if it was tested so, else in its round. 0 if unknown. */
double norms_share(const struct norms *norms, const struct pair *pair, enum metric metric);

enum grade norms_grade(const struct norms *norms, const struct pair *pair, enum metric metric);

/* The usual speed is this quantile, so that it holds while up to three quarters are bad. */
#define USUAL_QUANTILE 0.75

#endif
