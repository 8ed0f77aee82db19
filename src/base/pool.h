/* Objects of one size, cut from slabs: no header for each, and no malloc once the pool is warm. */
#ifndef WIREUP_BASE_POOL_H
#define WIREUP_BASE_POOL_H

#include "base/util.h"

/* Set `size`, a multiple of 8, and zero the rest. */
struct pool {
    size_t size;
    void *free;
    struct slab *slabs;
    size_t slab_bytes;
};

/* Adds a slab. Returns false when out of memory. */
bool pool_grow(struct pool *pool);

/* Frees every object, in use or not. */
void pool_clear(struct pool *pool);

static inline void pool_put(struct pool *pool, void *object)
{
    *(void **)object = pool->free;
    pool->free = object;
}

/* For a pool that has a `free` one. */
static inline void *pool_take(struct pool *pool)
{
    void *object = pool->free;

    pool->free = *(void **)object;
    return object;
}

static inline void *pool_get(struct pool *pool)
{
    return LIKELY(pool->free) || pool_grow(pool) ? pool_take(pool) : NULL;
}

#endif
