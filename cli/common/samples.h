/* A growing list of figures, and its quantiles. */
#ifndef WIREUP_CLI_COMMON_SAMPLES_H
#define WIREUP_CLI_COMMON_SAMPLES_H

#include "common/array.h"

/* All zeros is empty. */
struct samples {
    float *all; /* an ARRAY */
    size_t count;
};

void samples_add(struct samples *samples, double value);
void samples_free(struct samples *samples);

/* The least sample that more than this fraction of them do not exceed; 0 if there are none. It
 * changes their order. */
double samples_quantile(struct samples *samples, double fraction);

#endif
