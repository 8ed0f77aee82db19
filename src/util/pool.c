/* Objects of one size, cut from slabs. */
#include "util/pool.h"

#include <stdlib.h>

enum { FIRST_SLAB = 4 * KIB, LARGEST_SLAB = 16 * KIB };

struct slab {
    struct slab *next;
    char objects[];
};

bool pool_grow(struct pool *pool)
{
    size_t bytes = pool->slabs ? min_size(2 * pool->slab_bytes, LARGEST_SLAB) : FIRST_SLAB;
    struct slab *slab = malloc(sizeof *slab + bytes);

    if (!slab)
        return false;
    slab->next = pool->slabs;
    pool->slabs = slab;
    pool->slab_bytes = bytes;
    for (size_t i = bytes / pool->size; i-- > 0;)
        pool_put(pool, slab->objects + i * pool->size);
    return pool->free != NULL;
}

void pool_clear(struct pool *pool)
{
    for (struct slab *slab = pool->slabs, *next; slab; slab = next) {
        next = slab->next;
        free(slab);
    }
    *pool = (struct pool){.size = pool->size};
}
