/* Which ranks run on which host. */
#include "launch/hosts/placement.h"

#include "common/common.h"
#include "launch/hosts/entries.h"
#include "launch/hosts/names.h"

#include "util/error.h"
#include "util/settings.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

struct dealer {
    struct placement *placement;
    json_t *places; /* entry_key() to an index of the hosts */
    int dealt, size;
};

static struct host *host_for(struct dealer *dealer, const struct entry *entry)
{
    struct placement *placement = dealer->placement;
    char *key = entry_key(entry);

    if (!json_object_get(dealer->places, key)) {
        json_object_set_new(dealer->places, key, json_integer(placement->count));
        placement->hosts[placement->count++].entry = entry;
    }
    json_int_t place = json_integer_value(json_object_get(dealer->places, key));
    free(key);
    if (strcmp(entry->name, names_canonical(entry->name).text) == 0)
        placement->hosts[place].entry = entry;
    return &placement->hosts[place];
}

static void deal_round(struct dealer *dealer, const struct host_list *list)
{
    bool first_round = dealer->dealt == 0;

    for (size_t i = 0; i < list->count && dealer->dealt < dealer->size; i++) {
        const struct entry *entry = &list->entries[i];
        if (!entry->slots)
            continue;
        struct host *host = host_for(dealer, entry);
        if (first_round) {
            host->capped |= entry->max_slots != SLOTS_UNSET;
            host->most += entry->max_slots != SLOTS_UNSET ? entry->max_slots : entry->slots;
        }
        host->ranks =
            reallocate(host->ranks, (size_t)host->count + (size_t)entry->slots, sizeof(int));
        for (int slot = 0; slot < entry->slots && dealer->dealt < dealer->size; slot++)
            if (!host->capped || host->count < host->most)
                host->ranks[host->count++] = dealer->dealt++;
    }
}

int placement_make(struct placement *placement, const struct host_list *list, int size)
{
    long long slots = 0;

    for (size_t i = 0; i < list->count; i++)
        slots += list->entries[i].slots;
    if (slots == 0)
        return fail(EINVAL, "every host of the list has 0 slots: give one at least 1");
    if (!size && slots > RANKS_MAX)
        return fail(E2BIG, "the hosts have %lld slots, and a job has at most %d ranks: give -n",
                    slots, RANKS_MAX);

    struct dealer dealer = {placement, json_object(), .size = size ? size : (int)slots};
    placement->hosts = allocate(min_size(list->count, (size_t)dealer.size), sizeof(struct host));
    for (int before = -1; before < dealer.dealt && dealer.dealt < dealer.size;) {
        before = dealer.dealt;
        deal_round(&dealer, list);
    }
    json_decref(dealer.places);
    if (dealer.dealt < dealer.size)
        return fail(EINVAL,
                    "-n is %d, but the hosts' max_slots allow only %d: lower -n or add hosts", size,
                    dealer.dealt);
    return dealer.size;
}

void placement_free(struct placement *placement)
{
    for (int i = 0; i < placement->count; i++) {
        free(placement->hosts[i].ranks);
        free(placement->hosts[i].trouble);
    }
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

void placement_rescue_rank_0(struct placement *placement)
{
    struct host *first = placement->hosts, *heir = first, *end = first + placement->count;

    while (heir < end && heir->trouble)
        heir++;
    if (heir == first || heir == end)
        return;
    first->ranks[0] = heir->ranks[0];
    heir->ranks[0] = 0;
    qsort(first->ranks, (size_t)first->count, sizeof(int), ascending);
}
