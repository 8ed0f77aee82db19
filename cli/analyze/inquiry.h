/* Tests pairs again until the verdict is sure. It does no I/O of its own. */
#ifndef WIREUP_CLI_ANALYZE_INQUIRY_H
#define WIREUP_CLI_ANALYZE_INQUIRY_H

#include "analyze/verdict.h"

struct probe {
    struct pair *pair;
    struct figures figures; /* what came of it */
};

struct prober {
    /* Tests these pairs at the same time. No rank is in two of them. It sets each pair's outcome,
     * and returns false if the run must end. */
    bool (*run)(void *arg, struct probe *probes, int count);
    void *arg;
};

/* `pairs` is spread, and holds the results of the rounds. */
void inquire(struct pairs *pairs, struct standards standards, const struct prober *prober);

#endif
