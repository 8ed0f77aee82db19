/* Finds a peer's rank in a sub-job. */
#include "proto/members.h"

#include "util/error.h"

#include <stdlib.h>

int members_init(struct members *members, int count)
{
    members->count = count;
    members->peers = calloc((size_t)count, sizeof *members->peers);
    members->sorted = calloc((size_t)count, sizeof *members->sorted);
    return members->peers && members->sorted ? 0 : fail_memory("the members of a sub-job");
}

static int compare_peers(const void *a, const void *b)
{
    return ((const struct member *)a)->peer - ((const struct member *)b)->peer;
}

int members_sort(struct members *members)
{
    struct member *sorted = members->sorted;

    for (int rank = 0; rank < members->count; rank++)
        sorted[rank] = (struct member){members->peers[rank], rank};
    qsort(sorted, (size_t)members->count, sizeof *sorted, compare_peers);
    for (int i = 1; i < members->count; i++)
        if (sorted[i].peer == sorted[i - 1].peer)
            return sorted[i].rank;
    return -1;
}

int members_rank_of(const struct members *members, int peer)
{
    const struct member *found = bsearch(&(struct member){.peer = peer}, members->sorted,
                                         (size_t)members->count, sizeof *found, compare_peers);

    return found ? found->rank : -1;
}

void members_free(struct members *members)
{
    free(members->peers);
    free(members->sorted);
}
