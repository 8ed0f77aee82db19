/* Opens and frees what a job needs to make sub-jobs. */
#include "subjob/parent.h"

#include <stdlib.h>

int parent_open(struct parent *parent, struct proto *proto, uint64_t name,
                const struct members *members, int rank, int size)
{
    *parent = (struct parent){.name = name, .rank = rank, .size = size};
    list_init(&parent->subset.sends);
    return context_open(&parent->context, proto, context_name(name, "parent", NULL, 0), members,
                        &shrink_events);
}

void parent_free(struct parent *parent)
{
    if (!parent->size)
        return;
    subset_free(parent);
    free(parent->shrink.of_others);
    free(parent->shrink.memory);
}
