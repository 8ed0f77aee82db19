/* The best rate over any run of messages, from its first post to its last completion. */
#ifndef WIREUP_TOOLS_PERFTEST_PEAK_H
#define WIREUP_TOOLS_PERFTEST_PEAK_H

#include <stddef.h>

/* For a post, how many were posted before it; for a completion, how many have now completed. */
struct peak_mark {
    double time, count;
};

struct peak_marks {
    struct peak_mark *each; /* in the order of time */
    size_t count;
};

double peak_rate(const struct peak_marks *posts, const struct peak_marks *completions);

#endif
