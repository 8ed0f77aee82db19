/* A set of address ranges, which may overlap, searched in logarithmic time. */
#ifndef WIREUP_UTIL_RANGES_H
#define WIREUP_UTIL_RANGES_H

#include "util/util.h"

struct range {
    uintptr_t start, end; /* `end` is past the last byte */
    uintptr_t last_end;   /* the highest in this subtree */
    struct range *children[2];
};

/* All zeros is empty. */
struct ranges {
    struct range *root;
};

/* An empty range at NULL is never found. */
void ranges_add(struct ranges *ranges, struct range *range, const void *memory, size_t size);
void ranges_remove(struct ranges *ranges, struct range *range);

/* These give one such range, or NULL. `size` is not 0. */
struct range *ranges_find_overlapping(const struct ranges *ranges, const void *memory, size_t size);
struct range *ranges_find_containing(const struct ranges *ranges, const void *memory, size_t size);

#endif
