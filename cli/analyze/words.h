/* The verdict as findings. */
#ifndef WIREUP_CLI_ANALYZE_WORDS_H
#define WIREUP_CLI_ANALYZE_WORDS_H

#include "analyze/verdict.h"
#include "output/report.h"

/* Judges the report's pairs, which are spread. Adds the findings and the digest, gives each pair
 * its shares, and marks those that it blames as slow. The report must have its ranks. */
void verdict_report(struct report *report, struct standards standards);

/* Removes the findings that verdict_report may have made. */
void verdict_retract(struct report *report);

#endif
