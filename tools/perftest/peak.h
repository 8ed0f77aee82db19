/* The best rate over any run of messages, from its first post to its last completion. */
#ifndef WIREUP_TOOLS_PERFTEST_PEAK_H
#define WIREUP_TOOLS_PERFTEST_PEAK_H

#include <stddef.h>

/* For a post, how many were posted before it; for a completion, how many have now completed. */
struct mark {
    double time, count;
};

struct marks {
    struct mark *each; /* in the order of time */
    size_t count;
};

double peak_rate(const struct marks *posts, const struct marks *completions);

#endif
