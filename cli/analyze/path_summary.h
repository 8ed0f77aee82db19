/* Sums up the pairs of a matrix. Of most pairs, this is all that an abridged result keeps. */
#ifndef WIREUP_CLI_ANALYZE_PATH_SUMMARY_H
#define WIREUP_CLI_ANALYZE_PATH_SUMMARY_H

#include "result/result.h"

/* Sets `paths` and `pairs_tested`. If the pairs were measured, it also sets each rank's medians,
 * and gives shares to the pairs that no verdict has given any. */
void summarize_paths(struct result *result);

#endif
