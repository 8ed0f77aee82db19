/* Small numbers that stand for objects on the wire, where a pointer could not be checked. */
#ifndef WIREUP_UTIL_HANDLES_H
#define WIREUP_UTIL_HANDLES_H

#include "util/util.h"

/* All zeros is empty. No handle is 0. */
struct handles {
    struct handle {
        void *object;
        uint32_t next_free;
    } * all;
    uint32_t capacity, first_free;
};

/* Returns 0 when out of memory. */
uint32_t handles_add(struct handles *handles, void *object);

/* Sets *handle to 0, and accepts 0. */
void handles_remove(struct handles *handles, uint32_t *handle);
void handles_free(struct handles *handles);

/* NULL for any number that is not in use. */
static inline void *handles_find(const struct handles *handles, uint32_t handle)
{
    return handle < handles->capacity ? handles->all[handle].object : NULL;
}

#endif
