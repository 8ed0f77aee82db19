/* Growing arrays of any type. */
#ifndef WIREUP_CLI_COMMON_ARRAY_H
#define WIREUP_CLI_COMMON_ARRAY_H

#include "common/common.h"

/* All zeros is empty. Free it with free(array.all). */
#define ARRAY(type)   \
    struct {          \
        type *all;    \
        size_t count; \
    }

/* Adds an item of all zeros, and gives a pointer to it. The other items may move. */
#define ARRAY_ADD(array)                                                                     \
    ((array).all = array_grow((array).all, (array).count, sizeof(__typeof__(*(array).all))), \
     &(array).all[(array).count++])

/* Makes it empty, but with an `all` that is not NULL. JSON tells the two apart. */
#define ARRAY_RESET(array) \
    ((array).all = array_grow((array).all, (array).count = 0, sizeof((array).all[0])))

/* A loop, in which `item` points to each in turn. */
#define array_each(item, array)                          \
    for (__typeof__(*(array).all) *(item) = (array).all; \
         (item) && (item) < (array).all + (array).count; (item)++)

/* For ARRAY_ADD. The capacity is not stored: it doubles whenever `count` is a power of two. */
void *array_grow(void *all, size_t count, size_t size) __attribute__((returns_nonnull));

#endif
