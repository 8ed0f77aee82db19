/* The table and the JSON, laid out as scripts written for perftest expect. */
#ifndef WIREUP_TOOLS_PERFTEST_OUTPUT_H
#define WIREUP_TOOLS_PERFTEST_OUTPUT_H

#include "perftest/context.h"

struct result_row {
    const struct perftest_context *ctx;
    long size;
    struct pass_result result;
};

void output_waiting(const struct perftest_params *params);
void output_banner(const struct perftest_context *ctx);
void output_header(const struct perftest_params *params);
void output_samples(const double *samples, long count);
void output_row(const struct result_row *row);
void output_end(const struct perftest_params *params);

/* In the unit that is shown. */
double output_bandwidth(const struct perftest_params *params, long size, double rate);

#endif
