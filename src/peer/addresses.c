/* Which of this host's addresses go on its card. A host may have hundreds, so those that are known
 * or likely to lead to other hosts go first. */
#include "net/route.h"
#include "peer/local_address.h"
#include "util/text.h"

#include <stdlib.h>

/* Each outweighs all those before it. */
enum evidence {
    IS_IPV4 = 1 << 0,
    HAS_DEFAULT_ROUTE = 1 << 1,
    HAS_NEIGHBOUR = 1 << 2,   /* another host has answered in its subnet */
    FIRST_IN_SUBNET = 1 << 3, /* an alias leads nowhere else */
    LEADS_OUT = 1 << 4,       /* it has a carrier, and is no bridge to containers */
    USED_BY_JOIN = 1 << 5,
    NAMED = 1 << 6,
};

struct candidate {
    const struct interface *interface;
    unsigned evidence;
};

struct candidates {
    struct candidate *all;
    int count;
};

enum address_class address_class_of(const struct address *address)
{
    if (address_is_loopback(address))
        return LOOPBACK;
    if (address_is_link_local(address))
        return LINK_LOCAL;
    return address->any.sa_family == AF_INET ? ROUTED_V4 : ROUTED_V6;
}

static bool is_alias(const struct interfaces *interfaces, const struct interface *interface)
{
    return interface > interfaces->all && interface[-1].index == interface->index &&
           address_in_subnet(&interface->address, &interface[-1].address, interface->prefix);
}

static unsigned evidence_for(const struct local_address *local, const struct interface *interface,
                             const struct address *advertised, int count)
{
    bool joined = address_same_ip(&interface->address, &local->join.own);
    bool named = joined && local->join.named && !count;

    for (int i = 0; i < count; i++)
        named |= address_same_ip(&interface->address, &advertised[i]);
    return (interface->address.any.sa_family == AF_INET ? IS_IPV4 : 0) |
           (interface->has_default_route ? HAS_DEFAULT_ROUTE : 0) |
           (is_alias(&local->interfaces, interface) ? 0 : FIRST_IN_SUBNET) |
           (interface->speed ? LEADS_OUT : 0) | (joined ? USED_BY_JOIN : 0) | (named ? NAMED : 0);
}

static void note_neighbour(void *arg, unsigned index, const struct address *neighbour)
{
    struct candidates *candidates = arg;

    for (int i = 0; i < candidates->count; i++) {
        const struct interface *interface = candidates->all[i].interface;
        if (interface->index == index &&
            address_in_subnet(neighbour, &interface->address, interface->prefix))
            candidates->all[i].evidence |= HAS_NEIGHBOUR;
    }
}

static int likeliest_first(const void *left, const void *right)
{
    const struct candidate *a = left, *b = right;

    if (a->evidence != b->evidence)
        return a->evidence > b->evidence ? -1 : 1;
    if (a->interface->speed != b->interface->speed)
        return b->interface->speed - a->interface->speed;
    return a->interface < b->interface ? -1 : 1;
}

/* Every interface has a link-local address, so they would swell each card. They are left out if a
 * routed address leads out, unless the job is known to use them. */
static void drop_spare_link_local(struct candidates *candidates)
{
    bool has_routed = false;
    int kept = 0;

    for (int i = 0; i < candidates->count; i++)
        has_routed |= candidates->all[i].evidence >= LEADS_OUT &&
                      !address_is_link_local(&candidates->all[i].interface->address);
    for (int i = 0; i < candidates->count; i++)
        if (!has_routed || candidates->all[i].evidence >= USED_BY_JOIN ||
            !address_is_link_local(&candidates->all[i].interface->address))
            candidates->all[kept++] = candidates->all[i];
    candidates->count = kept;
}

static void add_to_card(struct peer_address *peer_address, const struct interface *interface,
                        bool named)
{
    peer_address->networks[peer_address->address_count] =
        (struct network_info){interface->speed, named};
    peer_address->addresses[peer_address->address_count++] = interface->address;
}

static int refuse_interfaces(const struct local_address *local)
{
    char known[ERROR_MAX / 2] = "", text[ADDRESS_TEXT_MAX];

    for (int i = 0; i < local->interfaces.count; i++) {
        const struct interface *each = &local->interfaces.all[i];
        text_append(known, sizeof known, "%s%s (%s/%d)", i ? ", " : "", each->name,
                    address_ip_text(&each->address, text), each->prefix);
    }
    return fail(EINVAL, "bad setting interfaces=%s: it selects no address of %s, which has %s",
                local->settings->interfaces, local->published.host, *known ? known : "none");
}

int addresses_choose(struct local_address *local, const struct address *advertised, int count)
{
    enum { ROOM = PEER_IPS_MAX - 1 }; /* the last place is for loopback */
    struct interfaces *interfaces = &local->interfaces;
    const struct interface *loopback = NULL;
    struct peer_address *peer_address = &local->published;
    int rc = interfaces_load(interfaces);

    if (rc < 0)
        return rc;
    struct candidates candidates = {calloc((size_t)interfaces->count + 1, sizeof *candidates.all),
                                    0};
    if (!candidates.all)
        return fail_memory("the list of network interfaces");
    link_speed_measure(interfaces);
    for (int i = 0; i < interfaces->count; i++) {
        const struct interface *each = &interfaces->all[i];
        if (!interfaces_filter_accepts(local->settings->interfaces, each))
            continue;
        if (!address_is_loopback(&each->address))
            candidates.all[candidates.count++] =
                (struct candidate){each, evidence_for(local, each, advertised, count)};
        else if (!loopback)
            loopback = each;
    }
    drop_spare_link_local(&candidates);
    if (candidates.count > ROOM)
        route_each_neighbour(note_neighbour, &candidates);
    qsort(candidates.all, (size_t)candidates.count, sizeof *candidates.all, likeliest_first);
    for (int i = 0; i < candidates.count && i < ROOM; i++)
        add_to_card(peer_address, candidates.all[i].interface, candidates.all[i].evidence & NAMED);
    if (loopback)
        add_to_card(peer_address, loopback, false);
    free(candidates.all);
    return peer_address->address_count || !*local->settings->interfaces ? 0
                                                                        : refuse_interfaces(local);
}
