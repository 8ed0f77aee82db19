/* What the kernel lets this process do with a range of its memory. */
#ifndef WIREUP_UTIL_MAPPINGS_H
#define WIREUP_UTIL_MAPPINGS_H

#include "util/util.h"

/* Fails with -EFAULT unless each byte can be read or, with `for_writing`, written.
 * It touches only the last page of a mapped file. Where /proc is not mounted nothing can be known,
 * and all memory passes. */
int mappings_check(const void *memory, size_t size, bool for_writing);

#endif
