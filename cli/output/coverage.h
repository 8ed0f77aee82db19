/* What a pair matrix has tested and how finely, so that a pass claims no more than that. */
#ifndef WIREUP_CLI_OUTPUT_COVERAGE_H
#define WIREUP_CLI_OUTPUT_COVERAGE_H

#include "result/result.h"

/* As "No fault found", for a result whose status is OK. */
const char *coverage_headline(const struct result *result);

/* The sentences that follow it; "" for another command's result. */
const char *coverage_text(const struct result *result);

#endif
