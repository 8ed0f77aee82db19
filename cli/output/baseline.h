/* What has got worse since an earlier result. Hosts are matched by name, since ranks may move. */
#ifndef WIREUP_CLI_OUTPUT_BASELINE_H
#define WIREUP_CLI_OUTPUT_BASELINE_H

#include "output/report.h"

/* Adds findings of the kind "worse", and "baseline". Returns 0, or a negative errno with a text
 * that says why the two cannot be compared. */
int baseline_compare(struct report *report, const struct report *old, const char *old_name);

/* ---- Between its two files ---- */

/* A rate has got worse below this share of what it was; a latency, above this multiple. */
#define WORSE_RATE 0.8
#define WORSE_LATENCY 1.5

struct comparison {
    struct report *report;
    const struct report *old;
    int *former; /* for each rank, what it was in `old`, or -1 */
    long compared, listed, unlisted;
};

/* Consumes `ranks`. Beyond the first few, findings are only counted. */
void baseline_worse(struct comparison *comparison, json_t *ranks, const char *format, ...)
    FORMATS(3, 4);

/* Returns whether the figure called `field` has got worse, and then says how in *change. */
bool baseline_has_worsened(const char *field, double before, double after, struct words *change);

void baseline_compare_pairs(struct comparison *comparison);

#endif
