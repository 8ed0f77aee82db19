/* A short list of NAME=VALUE: the settings or the variables of a command line. */
#ifndef WIREUP_CLI_COMMON_ASSIGNMENTS_H
#define WIREUP_CLI_COMMON_ASSIGNMENTS_H

#include "common/string_set.h"

#include <string.h>

struct assignment {
    const char *name, *value; /* from keep_text. The value may be NULL */
};

struct assignments {
    struct assignment *all; /* an ARRAY, in which no name occurs twice */
    size_t count;
};

/* NULL if there is none. */
static inline const char *assignment_get(const struct assignments *list, const char *name)
{
    array_each(each, *list)
        if (strcmp(each->name, name) == 0)
            return each->value;
    return NULL;
}

static inline void assignment_remove(struct assignments *list, const char *name)
{
    array_each(each, *list)
        if (strcmp(each->name, name) == 0)
            *each = list->all[--list->count];
}

static inline void assignment_set(struct assignments *list, const char *name, const char *value)
{
    assignment_remove(list, name);
    *ARRAY_ADD(*list) = (struct assignment){keep_text(name), keep_text(value)};
}

#endif
