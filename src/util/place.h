/* Where a process runs: its kernel and its namespaces. Zero means that /proc would not say. */
#ifndef WIREUP_UTIL_PLACE_H
#define WIREUP_UTIL_PLACE_H

#include "util/util.h"

/* Namespace ids mean something only under one kernel. */
struct place {
    uint64_t kernel; /* a hash of the boot id */
    uint64_t user_ns, pid_ns, net_ns;
};

struct place place_here(void);

/* Whether two ids are both known, and differ or agree. */
static inline bool ids_differ(uint64_t a, uint64_t b)
{
    return a && b && a != b;
}

static inline bool ids_agree(uint64_t a, uint64_t b)
{
    return a && a == b;
}

#endif
