/* What a result says of its pairs as a whole, which is all that an abridged one has of most. */
#ifndef WIREUP_CLI_OUTPUT_DIGEST_H
#define WIREUP_CLI_OUTPUT_DIGEST_H

#include "output/report.h"

/* Adds "paths" and "pairs_tested". If the pairs were measured, it also adds each rank's medians,
 * and gives shares to the pairs that no verdict has given any. */
void digest_pairs(struct report *report);

#endif
