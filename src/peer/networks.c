/* Pairs this host's interfaces with a peer's addresses. */
#include "peer/networks.h"

#include "net/route.h"
#include "util/text.h"

enum { UNKNOWN_LINK = -1 };

static int find_link(const struct networks *networks, uint16_t link)
{
    for (int i = 0; i < networks->count; i++)
        if (networks->all[i].link == link)
            return i;
    return -1;
}

static bool has_their_link(const struct networks *networks, uint16_t link)
{
    for (int i = 0; i < networks->count; i++)
        if (networks->all[i].their_link == link)
            return true;
    return false;
}

static struct network *add(struct networks *networks, const struct interface *own, uint16_t link)
{
    struct network *network = &networks->all[networks->count++];

    *network = (struct network){
        .speed = own->speed, .link = link, .their_link = UNKNOWN_LINK, .from = own->address};
    text_copy(network->name, sizeof network->name, own->name);
    return network;
}

static void set_their_end(struct network *network, const struct peer_address *other, int index)
{
    network->to = other->addresses[index];
    if (address_is_link_local(&network->to))
        network->to.v6.sin6_scope_id = network->from.v6.sin6_scope_id;
    network->their_link = other->networks[index].link;
    network->speed = (int)earlier(network->speed, other->networks[index].speed);
    network->can_open = network->takes_streams = true;
}

int networks_add_connected(struct networks *networks, const struct local_address *local,
                           const struct peer_address *other, const struct address *from,
                           const struct address *to)
{
    const struct interface *own = interfaces_find(&local->interfaces, from);

    if (!own)
        return -1;
    /* A host takes packets for any of its addresses on any interface. The route shows the truth. */
    unsigned egress = address_is_link_local(to) ? 0 : route_interface(from, to);
    for (int i = 0; i < local->interfaces.count && own->index != egress; i++)
        if (local->interfaces.all[i].index == egress)
            own = &local->interfaces.all[i];
    uint16_t link = interface_link(own);
    int place = find_link(networks, link);
    if (place >= 0 || networks->count == PATHS_MAX)
        return place;
    struct network *network = add(networks, own, link);
    network->from = interfaces_find(&local->interfaces, from)->address;
    for (int i = 0; i < other->address_count; i++)
        if (address_same_ip(&other->addresses[i], to)) /* otherwise NAT lies between */
            set_their_end(network, other, i);
    return networks->count - 1;
}

bool networks_route_fits(const struct local_address *local, const struct address *from,
                         const struct address *to)
{
    const struct interface *own = interfaces_find(&local->interfaces, from);

    return own && (address_is_link_local(to) || route_interface(from, to) == own->index);
}

/* A link-local address does not say which link it is on. */
static bool leads_out(const struct address *address, int speed)
{
    return speed && !address_is_loopback(address) && !address_is_link_local(address);
}

static bool may_join(const struct local_address *local, const struct interface *own,
                     const struct address *theirs, bool in_subnet)
{
    return own->address.any.sa_family == theirs->any.sa_family &&
           address_in_subnet(theirs, &own->address, own->prefix) == in_subnet &&
           !interfaces_find(&local->interfaces, theirs) &&
           networks_route_fits(local, &own->address, theirs);
}

static void add_from(struct networks *networks, const struct local_address *local,
                     const struct peer_address *other, int index, bool in_subnet)
{
    const struct network_info *info = &local->published.networks[index];
    const struct interface *own =
        interfaces_find(&local->interfaces, &local->published.addresses[index]);

    if (!own || !leads_out(&own->address, info->speed) || find_link(networks, info->link) >= 0)
        return;
    for (int i = 0; i < other->address_count && networks->count < PATHS_MAX; i++) {
        if (leads_out(&other->addresses[i], other->networks[i].speed) &&
            !has_their_link(networks, other->networks[i].link) &&
            may_join(local, own, &other->addresses[i], in_subnet)) {
            set_their_end(add(networks, own, info->link), other, i);
            return;
        }
    }
}

/* Both ranks publish only what their `interfaces` allows. Neighbours are paired first, so that a
 * default route does not take an address that has a link of its own. */
void networks_add_shared(struct networks *networks, const struct local_address *local,
                         const struct peer_address *other)
{
    for (int i = 0; i < local->published.address_count; i++)
        add_from(networks, local, other, i, true);
    for (int i = 0; i < local->published.address_count; i++)
        add_from(networks, local, other, i, false);
}
