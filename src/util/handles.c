/* Small numbers that stand for objects. */
#include "util/handles.h"

#include <stdlib.h>

enum { FIRST_CAPACITY = 64 };

static bool grow(struct handles *handles)
{
    uint32_t old = handles->capacity, capacity = old ? 2 * old : FIRST_CAPACITY;
    struct handle *all = capacity > old ? reallocarray(handles->all, capacity, sizeof *all) : NULL;

    if (!all)
        return false;
    for (uint32_t i = old; i < capacity; i++)
        all[i] = (struct handle){.next_free = i + 1 < capacity ? i + 1 : 0};
    *handles = (struct handles){.all = all, .capacity = capacity, .first_free = old ? old : 1};
    return true;
}

uint32_t handles_add(struct handles *handles, void *object)
{
    if (!handles->first_free && !grow(handles))
        return 0;
    uint32_t handle = handles->first_free;
    handles->first_free = handles->all[handle].next_free;
    handles->all[handle].object = object;
    return handle;
}

void handles_remove(struct handles *handles, uint32_t *handle)
{
    if (!*handle)
        return;
    handles->all[*handle] = (struct handle){.next_free = handles->first_free};
    handles->first_free = *handle;
    *handle = 0;
}

void handles_free(struct handles *handles)
{
    free(handles->all);
    *handles = (struct handles){0};
}
