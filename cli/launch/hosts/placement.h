/* Which ranks run on which host. */
#ifndef WIREUP_CLI_LAUNCH_HOSTS_PLACEMENT_H
#define WIREUP_CLI_LAUNCH_HOSTS_PLACEMENT_H

#include "launch/hosts/list.h"

#include <stdbool.h>

/* All mentions of one name, in any letter case, with the same user and port. */
struct host {
    const struct host_entry *entry; /* one in the canonical spelling, or else the first */
    int *ranks, count;
    bool has_max_slots;   /* in any of its mentions */
    long max_ranks;       /* if so, what its mentions allow together */
    const char *why_lost; /* or NULL */
};

/* Only the hosts that have ranks, in the list's order. All zeros is none. */
struct placement {
    struct host *hosts;
    int count;
};

/* Ranks fill the slots in order, and go round again if there are more. `size` is 0 for a rank in
 * each slot. Returns the size, or a negative errno. The list must outlive the placement. */
int placement_make(struct placement *placement, const struct host_list *list, int size);
void placement_free(struct placement *placement);

/* For a test. Fails if the list has several hosts, but all ranks are on one of them. */
int placement_check_spread(const struct placement *placement, const struct host_list *list);

/* NULL if there is no such rank. */
const struct host *placement_find(const struct placement *placement, int rank);

/* If the first host is lost, rank 0 moves to the first host that is not, in exchange for that
 * host's lowest rank. */
void placement_move_rank_0(struct placement *placement);

#endif
