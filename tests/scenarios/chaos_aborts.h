/* The part of the chaos test that aborts sends, receives and gets at random moments. */
#ifndef TESTS_CHAOS_ABORTS_H
#define TESTS_CHAOS_ABORTS_H

#include "support/case.h"

/* Its messages have this tag, which nothing else may use. */
void chaos_aborts_start(int64_t tag, uint64_t seed);

/* Starts, aborts or checks one operation with this rank. `remote`, if not NULL, is a region of that
 * rank with at least 512 KiB. */
void chaos_aborts_step(int rank, wu_remote *remote);

/* Aborts what is left. */
void chaos_aborts_finish(void);

#endif
