/* The table and the JSON, laid out as scripts written for perftest expect. */
#ifndef WIREUP_TOOLS_PERFTEST_OUTPUT_H
#define WIREUP_TOOLS_PERFTEST_OUTPUT_H

#include "perftest/link.h"

struct row {
    const struct link *link;
    long size;
    struct figures figures;
};

void output_waiting(const struct plan *plan);
void output_banner(const struct link *link);
void output_header(const struct plan *plan);
void output_samples(const double *samples, long count);
void output_row(const struct row *row);
void output_end(const struct plan *plan);

/* In the unit that is shown. */
double output_bandwidth(const struct plan *plan, long size, double rate);

#endif
