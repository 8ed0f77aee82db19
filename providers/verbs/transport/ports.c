/* The ports of bulk paths: which this rank has, and which of the peer's each one is paired with. */
#include "util/text.h"
#include "verbs/transport/iface.h"

int ports_as_networks(const struct wu_cm *cm, const struct verbs_port *first,
                      struct network networks[PATHS_MAX], int *first_network)
{
    _Static_assert((int)CLIENT_PORTS_MAX <= PATHS_MAX, "every port has a place");

    /* Ranks share an XRC QP, so closing a path there would not stop its writes. */
    if (cm->settings.cm == CM_XRC)
        return 0;
    for (int i = 0; i < cm->port_count; i++) {
        const struct port_info *info = &cm->ports[i]->info;
        /* Drivers name a bond mlx5_bond_0 or bnxt_re_bond0. It hashes each QP to one member. */
        networks[i] = (struct network){.speed = 1000 * (int)info->gigabits,
                                       .can_open = true,
                                       .takes_streams = strstr(info->name, "bond") != NULL,
                                       .link = (uint16_t)i};
        text_copy(networks[i].name, sizeof networks[i].name, info->name);
        if (cm->ports[i] == first)
            *first_network = i;
    }
    return cm->port_count;
}

static bool has_port(const struct port_pair *pair, const struct bulk_params *bulk)
{
    return (bulk->is_owner ? pair->own : pair->their) == bulk->port;
}

/* Gives each port of either end to one pair at most, the best pairs first. Returns the pair that
 * the path's port is then in, or `count`. */
static int find_match(const struct port_pair *pairs, int count, const struct bulk_params *bulk)
{
    unsigned own = 0, their = 0;

    for (int i = 0; i < count; i++) {
        if (own >> pairs[i].own & 1 || their >> pairs[i].their & 1)
            continue;
        if (has_port(&pairs[i], bulk))
            return i;
        own |= 1U << pairs[i].own;
        their |= 1U << pairs[i].their;
    }
    return count;
}

int ports_pick_for_bulk(const struct port_pair *pairs, int count, const struct bulk_params *bulk,
                        int tries)
{
    int pick = find_match(pairs, count, bulk);

    for (int i = 0; pick < count && i < tries; i++)
        do
            pick = (pick + 1) % count;
        while (!has_port(&pairs[pick], bulk));
    return pick;
}
