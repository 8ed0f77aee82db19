/* Which ranks run on which host. */
#include "launch/hosts/placement.h"

#include "launch/hosts/formats.h"
#include "launch/hosts/names.h"

#include "util/error.h"
#include "util/settings.h"

#include <stdlib.h>
#include <string.h>

struct placer {
    struct placement *placement;
    struct string_set seen; /* numbers the placement's hosts */
    int placed, size;
};

static struct host *host_for(struct placer *placer, const struct host_entry *entry)
{
    struct host *host = &placer->placement->hosts[entry_number(&placer->seen, entry)];

    placer->placement->count += !host->entry;
    if (!host->entry || strcmp(entry->name, names_canonical(entry->name).text) == 0)
        host->entry = entry;
    return host;
}

static void place_round(struct placer *placer, const struct host_list *list)
{
    bool first_round = placer->placed == 0;

    for (size_t i = 0; i < list->count && placer->placed < placer->size; i++) {
        const struct host_entry *entry = &list->all[i];
        if (!entry->slots)
            continue;
        struct host *host = host_for(placer, entry);
        if (first_round) {
            host->has_max_slots |= entry->max_slots != SLOTS_UNSET;
            host->max_ranks += entry->max_slots != SLOTS_UNSET ? entry->max_slots : entry->slots;
        }
        host->ranks =
            reallocate(host->ranks, (size_t)host->count + (size_t)entry->slots, sizeof(int));
        for (int slot = 0; slot < entry->slots && placer->placed < placer->size; slot++)
            if (!host->has_max_slots || host->count < host->max_ranks)
                host->ranks[host->count++] = placer->placed++;
    }
}

int placement_make(struct placement *placement, const struct host_list *list, int size)
{
    long long slots = 0;

    array_each(entry, *list)
        slots += entry->slots;
    if (slots == 0)
        return fail(EINVAL, "every host of the list has 0 slots: give one at least 1");
    if (!size && slots > RANKS_MAX)
        return fail(E2BIG, "the hosts have %lld slots, and a job has at most %d ranks: give -n",
                    slots, RANKS_MAX);

    struct placer placer = {placement, .size = size ? size : (int)slots};
    placement->hosts = allocate(min_size(list->count, (size_t)placer.size), sizeof(struct host));
    for (int before = -1; before < placer.placed && placer.placed < placer.size;) {
        before = placer.placed;
        place_round(&placer, list);
    }
    string_set_free(&placer.seen);
    if (placer.placed < placer.size)
        return fail(EINVAL,
                    "-n is %d, but the hosts' max_slots allow only %d: lower -n or add hosts", size,
                    placer.placed);
    return placer.size;
}

static bool is_same_host(const struct host_entry *a, const struct host_entry *b)
{
    return a->port == b->port &&
           strcmp(names_canonical(a->name).text, names_canonical(b->name).text) == 0;
}

int placement_check_spread(const struct placement *placement, const struct host_list *list)
{
    const struct host_entry *first = placement->hosts[0].entry;

    for (int i = 1; i < placement->count; i++)
        if (!is_same_host(first, placement->hosts[i].entry))
            return 0;
    for (size_t i = 0; i < list->count; i++)
        if (list->all[i].slots && !is_same_host(first, &list->all[i]))
            return fail(EINVAL,
                        "every rank fits in the slots of %s, so the test would not cross the "
                        "network to %s. Leave out -n, or give each host one slot; to test within "
                        "a host, list only that one",
                        first->name, list->all[i].name);
    return 0;
}

void placement_free(struct placement *placement)
{
    for (int i = 0; i < placement->count; i++)
        free(placement->hosts[i].ranks);
    free(placement->hosts);
}

const struct host *placement_find(const struct placement *placement, int rank)
{
    for (int i = 0; i < placement->count; i++)
        for (int j = 0; j < placement->hosts[i].count; j++)
            if (placement->hosts[i].ranks[j] == rank)
                return &placement->hosts[i];
    return NULL;
}

static int ascending(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

void placement_move_rank_0(struct placement *placement)
{
    struct host *first = placement->hosts, *survivor = first, *end = first + placement->count;

    while (survivor < end && survivor->why_lost)
        survivor++;
    if (survivor == first || survivor == end)
        return;
    first->ranks[0] = survivor->ranks[0];
    survivor->ranks[0] = 0;
    qsort(first->ranks, (size_t)first->count, sizeof(int), ascending);
}
