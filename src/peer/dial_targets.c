/* The addresses at which to dial another rank, and their order: the network that the user named,
 * and then the fastest. The interfaces setting, at either end, limits the choice. */
#include "net/route.h"
#include "peer/local_address.h"
#include "util/text.h"

enum { ZONES_MAX = 16 };

struct targets {
    struct local_address *local;
    const struct destination *other;
    bool elsewhere; /* the rank is known to be in another network namespace */
    char *notes;
    struct dial_target *all;
    int count;
};

static void add_first(struct targets *targets, struct address address, bool certain)
{
    targets->all[targets->count++] = (struct dial_target){.address = address, .certain = certain};
}

/* Keeps the IP addresses in order of priority, and if need be drops the last. */
static void add_by_priority(struct targets *targets, const struct dial_target *target)
{
    int place = targets->count;

    while (place > 0 && address_is_ip(&targets->all[place - 1].address) &&
           targets->all[place - 1].priority < target->priority)
        place--;
    if (place == DIAL_TARGETS_MAX)
        return;
    if (targets->count < DIAL_TARGETS_MAX)
        targets->count++;
    memmove(&targets->all[place + 1], &targets->all[place],
            (size_t)(targets->count - 1 - place) * sizeof *target);
    targets->all[place] = *target;
}

/* Whether to dial a Unix socket, which shm needs. Both ranks' lists of transports count: the lower
 * rank's order decides the transport, but either rank may be the one to dial. */
static bool wants_local_link(const struct peer_address *a, const struct peer_address *b)
{
    bool both_tcp = peer_address_offers(a, TRANSPORT_TCP) && peer_address_offers(b, TRANSPORT_TCP);
    bool both_shm = peer_address_offers(a, TRANSPORT_SHM) && peer_address_offers(b, TRANSPORT_SHM);

    return !ids_differ(a->place.kernel, b->place.kernel) &&
           (!both_tcp ||
            (both_shm && (a->transports[0] != TRANSPORT_TCP || b->transports[0] != TRANSPORT_TCP)));
}

enum address_class { ROUTED_V4, ROUTED_V6, LINK_LOCAL, LOOPBACK };

static enum address_class address_class_of(const struct address *address)
{
    if (address_is_loopback(address))
        return LOOPBACK;
    if (address_is_link_local(address))
        return LINK_LOCAL;
    return address->any.sa_family == AF_INET ? ROUTED_V4 : ROUTED_V6;
}

/* The interface to dial from, among those that the interfaces setting allows. It is one in the
 * address's subnet. If the address is in none of this host's subnets, and so is routed, any does.
 */
static const struct interface *source_for(const struct local_address *local,
                                          const struct address *address)
{
    const struct interface *routed = NULL;
    bool on_link = false;

    for (int i = 0; i < local->interfaces.count; i++) {
        const struct interface *each = &local->interfaces.all[i];
        bool chosen = interfaces_filter_accepts(local->settings->interfaces, each);
        bool near = address_in_subnet(address, &each->address, each->prefix);
        if (chosen && near)
            return each;
        on_link |= near;
        if (chosen && !routed && address_class_of(&each->address) == address_class_of(address))
            routed = each;
    }
    return on_link ? NULL : routed;
}

/* The interface by which packets to this address leave, or NULL if no route leads there. */
static const struct interface *egress_for(const struct local_address *local,
                                          const struct dial_target *target)
{
    const struct address *address = &target->address;
    unsigned index = address_is_link_local(address)
                         ? address->v6.sin6_scope_id
                         : route_interface(target->source.size ? &target->source : NULL, address);

    for (int i = 0; index && i < local->interfaces.count; i++)
        if (local->interfaces.all[i].index == index)
            return &local->interfaces.all[i];
    return NULL;
}

/* Our own address on the named network, if it has the same class as `like`. */
static const struct interface *own_named(const struct local_address *local,
                                         const struct address *like)
{
    const struct peer_address *published = &local->published;

    for (int i = 0; i < published->address_count && published->networks[i].named; i++)
        if (address_class_of(&published->addresses[i]) == address_class_of(like))
            return interfaces_find(&local->interfaces, &published->addresses[i]);
    return NULL;
}

/* The other rank may not know which network the user named, as when its host's own name resolves to
 * loopback. Then an address in our own named subnet counts as named. */
static int priority_of(const struct local_address *local, const struct dial_target *target,
                       struct network_info network)
{
    const struct address *address = &target->address;
    const struct interface *named = own_named(local, address);
    bool in_named_subnet = named && address_in_subnet(address, &named->address, named->prefix);

    if (named && address_is_link_local(address) && address->v6.sin6_scope_id != named->index)
        network.named = in_named_subnet = false;
    if (network.named)
        return PRIORITY_NAMED;
    if (in_named_subnet)
        return PRIORITY_NAMED_SUBNET;
    const struct interface *egress = egress_for(local, target);
    return egress ? (int)earlier(egress->speed, network.speed) : 0;
}

/* Returns how many targets the address makes: one for each interface if it is link-local. If there
 * is none, notes why. */
static int make_targets(struct targets *targets, const struct address *address,
                        struct address zoned[ZONES_MAX], struct address *source)
{
    const struct local_address *local = targets->local;
    const struct interface *own = interfaces_find(&local->interfaces, address);
    const char *filter = local->settings->interfaces;
    char text[ADDRESS_TEXT_MAX];

    zoned[0] = *address;
    if (targets->elsewhere && address_is_loopback(address)) {
        if (targets->other->published.address_count == 1)
            text_append(targets->notes, ERROR_MAX, "; it listens only on its own loopback");
        return 0;
    }
    if (targets->elsewhere && own) {
        text_append(targets->notes, ERROR_MAX, "; %s is this host's own %s",
                    address_text(address, text), own->name);
        return 0;
    }
    if (address_is_link_local(address))
        return interfaces_add_zones(&local->interfaces, filter, address, zoned, ZONES_MAX);
    if (!*filter)
        return 1;
    const struct interface *chosen = source_for(local, address);
    if (chosen)
        *source = chosen->address;
    else
        text_append(targets->notes, ERROR_MAX, "; interfaces=%s rules out %s", filter,
                    address_text(address, text));
    return chosen != NULL;
}

/* `network` is NULL for an address that NAT translates. NAT may forward only the root's port, and
 * the rank's own addresses may be reachable anyway. So it gets the priority of the best of those,
 * and neither waits for the other. */
static void add_address(struct targets *targets, const struct address *address,
                        const struct network_info *network)
{
    struct address zoned[ZONES_MAX];
    struct dial_target target = {0};
    int count = make_targets(targets, address, zoned, &target.source);

    for (int i = 0; !network && i < targets->count; i++)
        target.priority = (int)later(target.priority, targets->all[i].priority);
    for (int i = 0; i < count; i++) {
        target.address = zoned[i];
        if (network)
            target.priority = priority_of(targets->local, &target, *network);
        add_by_priority(targets, &target);
    }
}

static void add_remote_targets(struct targets *targets)
{
    const struct destination *other = targets->other;
    const struct peer_address *published = &other->published;
    struct local_address *local = targets->local;
    struct address joined = other->joined;
    bool named = local->join.named && !other->translated && !published->networks[0].named;

    if (!local->interfaces.all && interfaces_load(&local->interfaces) == 0)
        interfaces_measure_speed(&local->interfaces);
    address_set_port(&joined, address_port(published->addresses));
    if (joined.size && !other->translated && !published->restricted &&
        !peer_address_has_ip(published, &joined))
        add_address(targets, &joined,
                    &(struct network_info){.speed = LINK_SPEED_MAX, .named = named});
    for (int i = 0; i < published->address_count; i++) {
        struct network_info network = published->networks[i];
        network.named |= named && address_same_ip(&published->addresses[i], &joined);
        add_address(targets, &published->addresses[i], &network);
    }
    if (published->advertised.size || other->translated)
        add_address(targets, published->advertised.size ? &published->advertised : &joined, NULL);
}

static bool is_elsewhere(const struct peer_address *own, const struct peer_address *other)
{
    return ids_differ(own->place.kernel, other->place.kernel) ||
           ids_differ(own->place.net_ns, other->place.net_ns);
}

static bool is_same_network(const struct peer_address *own, const struct peer_address *other)
{
    return ids_agree(own->place.kernel, other->place.kernel) &&
           ids_agree(own->place.net_ns, other->place.net_ns);
}

int dial_targets_list_local(const struct local_address *local, const struct peer_address *other,
                            struct dial_target all[DIAL_TARGETS_MAX])
{
    const struct peer_address *own = &local->published;
    struct targets targets = {.all = all};

    if (!wants_local_link(own, other))
        return 0;
    if (!ids_differ(own->place.net_ns, other->place.net_ns))
        add_first(&targets, abstract_socket_of(other), is_same_network(own, other));
    if (own->run_dir_id && other->run_dir_id)
        add_first(&targets, run_dir_socket_of(local, other),
                  ids_agree(own->place.kernel, other->place.kernel) &&
                      own->run_dir_id == other->run_dir_id);
    return targets.count;
}

int dial_targets_list(struct local_address *local, const struct destination *other,
                      struct dial_target all[DIAL_TARGETS_MAX], char notes[ERROR_MAX])
{
    const struct peer_address *own = &local->published, *published = &other->published;
    struct targets targets = {local, other, is_elsewhere(own, published), .all = all};

    targets.notes = notes;
    targets.count = dial_targets_list_local(local, published, all);
    if (!published->address_count)
        return targets.count;
    const struct address *last = &published->addresses[published->address_count - 1];
    if (is_same_network(own, published) && !address_is_link_local(last))
        add_first(&targets, *last, true);
    else
        add_remote_targets(&targets);
    return targets.count;
}

bool dial_targets_are_all_local(const struct local_address *local, const struct peer_address *other)
{
    bool shares = false;

    for (int i = 0; i < other->address_count; i++) {
        if (address_is_loopback(&other->addresses[i]))
            continue;
        if (!interfaces_find(&local->interfaces, &other->addresses[i]))
            return false;
        shares = true;
    }
    return shares && is_elsewhere(&local->published, other);
}
