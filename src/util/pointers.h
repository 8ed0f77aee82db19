/* An array of pointers that grows as they are stored, for tables that are indexed by peer. */
#ifndef WIREUP_UTIL_POINTERS_H
#define WIREUP_UTIL_POINTERS_H

#include "util/util.h"

#include <stdlib.h>
#include <string.h>

/* All zeros is empty. Free `all` at the end. */
struct pointers {
    void **all;
    int capacity;
};

/* NULL for any index at which nothing has been stored. */
static inline void *pointers_get(const struct pointers *pointers, int index)
{
    return index >= 0 && index < pointers->capacity ? pointers->all[index] : NULL;
}

/* Makes room for all[index]. Returns false when out of memory. */
static inline bool pointers_reserve(struct pointers *pointers, int index)
{
    int old = pointers->capacity, capacity = index < 2 * old ? 2 * old : index + 1;

    if (index < old)
        return true;
    void **all = realloc(pointers->all, (size_t)capacity * sizeof *all);
    if (!all)
        return false;
    memset(all + old, 0, (size_t)(capacity - old) * sizeof *all);
    *pointers = (struct pointers){all, capacity};
    return true;
}

#endif
