/* Test data in which a byte that is wrong, misplaced or left from another message shows. */
#ifndef WIREUP_CLI_BENCH_COORDINATOR_PATTERN_H
#define WIREUP_CLI_BENCH_COORDINATOR_PATTERN_H

#include "common/common.h"

void pattern_fill(void *buffer, size_t size, uint64_t seed);

/* Fills it so that every byte is wrong. */
void pattern_spoil(void *buffer, size_t size, uint64_t seed);

/* The offset of the first wrong byte, or `size`. */
size_t pattern_check(const void *buffer, size_t size, uint64_t seed);

#endif
