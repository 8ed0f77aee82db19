/* The verdict as findings. */
#ifndef WIREUP_CLI_ANALYZE_PAIR_FINDINGS_H
#define WIREUP_CLI_ANALYZE_PAIR_FINDINGS_H

#include "analyze/verdict.h"
#include "result/result.h"

/* Judges the result's pairs, which are spread. It replaces the findings of any earlier verdict,
 * gives each pair its shares, marks those that it blames as slow, and sums up the paths. The result
 * must have its ranks. */
void judge_pairs(struct result *result, struct thresholds thresholds);

#endif
