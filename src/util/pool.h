/* Objects of one size, cut from slabs: no header for each, and no malloc on reuse. */
#ifndef WIREUP_UTIL_POOL_H
#define WIREUP_UTIL_POOL_H

#include "util/util.h"

/* So that the fuzzers see a use of an object that has been put back. */
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
#include <sanitizer/asan_interface.h>
#define POOL_HIDE(object, size) __asan_poison_memory_region(object, size)
#define POOL_SHOW(object, size) __asan_unpoison_memory_region(object, size)
#else
#define POOL_HIDE(object, size) ((void)0)
#define POOL_SHOW(object, size) ((void)0)
#endif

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
    POOL_HIDE(object, pool->size);
}

/* For a pool that has a `free` one. */
static inline void *pool_take(struct pool *pool)
{
    void *object = pool->free;

    POOL_SHOW(object, pool->size);
    pool->free = *(void **)object;
    return object;
}

static inline void *pool_get(struct pool *pool)
{
    return LIKELY(pool->free) || pool_grow(pool) ? pool_take(pool) : NULL;
}

#endif
