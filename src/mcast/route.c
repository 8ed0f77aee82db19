/* Chooses the interface and the hop limit for a group over UDP. */
#include "mcast/transport.h"

#include "net/socket.h"
#include "util/fd.h"
#include "util/text.h"

#include <sys/ioctl.h>

enum { ROUTED_HOPS = 16, MEMBERS_SAMPLED = 64 };

struct route_search {
    const struct mcast_request *request;
    struct address group, routed; /* `routed` is the source that the kernel would pick */
    struct interfaces interfaces;
    const char *filter;
    int fd;
    int remote_count; /* of the members on other hosts */
    bool local_receiver;
};

static bool is_local(const struct peers *peers, const struct peer_address *peer_address)
{
    const struct peer_address *own = &peers->local.published;

    return peer_address_same_host(own, peer_address) &&
           !ids_differ(own->place.net_ns, peer_address->place.net_ns);
}

static bool other_member(const struct route_search *search, int rank,
                         struct peer_address *peer_address)
{
    const struct mcast_request *request = search->request;

    return request->roles && request->roles[rank] && rank != request->peers->rank &&
           peers_address(request->peers, rank, peer_address);
}

static void count_members(struct route_search *search)
{
    const struct mcast_request *request = search->request;
    struct peer_address peer_address;

    search->local_receiver = !request->roles;
    for (int rank = 0; rank < request->peers->size; rank++) {
        if (!other_member(search, rank, &peer_address))
            continue;
        if (!is_local(request->peers, &peer_address))
            search->remote_count++;
        else if (request->roles[rank] & ROLE_RECEIVE)
            search->local_receiver = true;
    }
}

/* An address that we have too, such as docker0's, says nothing of a shared network. */
static bool on_link(const struct route_search *search, const char *name,
                    const struct peer_address *peer_address)
{
    for (int i = 0; i < search->interfaces.count; i++) {
        const struct interface *own = &search->interfaces.all[i];
        for (int j = 0; strcmp(own->name, name) == 0 && j < peer_address->address_count; j++)
            if (address_in_subnet(&peer_address->addresses[j], &own->address, own->prefix) &&
                !address_is_link_local(&own->address) &&
                !interfaces_find(&search->interfaces, &peer_address->addresses[j]))
                return true;
    }
    return false;
}

/* How many of the first `limit` members on other hosts have no address on this link. */
static int count_off_link(const struct route_search *search, const char *name, int limit)
{
    const struct peers *peers = search->request->peers;
    struct peer_address peer_address;
    int count = 0;

    for (int rank = 0; rank < peers->size && limit; rank++) {
        if (!other_member(search, rank, &peer_address) || is_local(peers, &peer_address))
            continue;
        count += !on_link(search, name, &peer_address);
        limit--;
    }
    return count;
}

static bool ask(const struct route_search *search, const char *name, unsigned long what,
                struct ifreq *answer)
{
    *answer = (struct ifreq){0};
    text_copy(answer->ifr_name, sizeof answer->ifr_name, name);
    return ioctl(search->fd, what, answer) == 0;
}

/* Higher is better, and 0 will not do. */
static int score(const struct route_search *search, const struct interface *interface)
{
    int family = search->group.any.sa_family;
    bool local_job = search->request->roles && !search->remote_count;
    const struct interface *routed = interfaces_find(&search->interfaces, &search->routed);
    bool is_routed = routed && strcmp(routed->name, interface->name) == 0;
    struct ifreq answer;

    if (interface->address.any.sa_family != family ||
        !ask(search, interface->name, SIOCGIFFLAGS, &answer))
        return 0;
    /* Loopback keeps a local job's traffic off the network. Linux has no IPv6 multicast on it. */
    if (answer.ifr_flags & IFF_LOOPBACK) {
        bool named = *search->filter && !strchr(search->filter, '^') &&
                     interfaces_filter_accepts(search->filter, interface);
        bool forced = *search->request->peers->settings->multicast_interface;
        if (family != AF_INET || search->remote_count)
            return 0;
        return named || (local_job && !forced) || (is_routed && !*search->filter) ? INT32_MAX : 0;
    }
    if (!(answer.ifr_flags & IFF_MULTICAST) ||
        !interfaces_filter_accepts(search->filter, interface))
        return 0;
    return 1 + is_routed +
           2 * (MEMBERS_SAMPLED - count_off_link(search, interface->name, MEMBERS_SAMPLED));
}

static int no_route(const struct route_search *search, const char *cause)
{
    bool ipv4 = search->group.any.sa_family == AF_INET;
    char text[ADDRESS_TEXT_MAX];

    return fail(ENETUNREACH,
                "there is no multicast route to %s: %s%s%s. Name an interface with "
                "WIREUP_MULTICAST_INTERFACE, check that `ip addr` shows it UP and MULTICAST with "
                "an %s address, or add a route: ip route add %s dev INTERFACE",
                address_ip_text(&search->group, text), cause, *search->filter ? " among " : "",
                search->filter, ipv4 ? "IPv4" : "IPv6", ipv4 ? "224.0.0.0/4" : "ff00::/8");
}

static int choose(const struct route_search *search, struct mcast_route *route)
{
    const struct mcast_request *request = search->request;
    int best = 0, hops = request->peers->settings->multicast_hops;
    struct ifreq index, mtu;
    bool tied = false;

    for (int i = 0; i < search->interfaces.count; i++) {
        const struct interface *interface = &search->interfaces.all[i];
        int value = score(search, interface);
        if (value > best) {
            best = value;
            route->interface = *interface;
            tied = false;
        } else if (value == best && strcmp(interface->name, route->interface.name) != 0) {
            tied = true;
        }
    }
    if (!best)
        return no_route(search, "no interface can carry it");
    if (tied && !request->roles && !*search->filter) /* a job's probes would show a bad guess */
        return no_route(search, "several interfaces could carry it");
    if (!ask(search, route->interface.name, SIOCGIFINDEX, &index) ||
        !ask(search, route->interface.name, SIOCGIFMTU, &mtu))
        return fail_errno("cannot ask about the interface %s", route->interface.name);
    route->index = index.ifr_ifindex;
    route->mtu = mtu.ifr_mtu;
    route->loops = search->local_receiver;
    if (hops)
        route->hops = hops;
    else if (request->roles && !search->remote_count)
        route->hops = 0;
    else
        route->hops = count_off_link(search, route->interface.name, RANKS_MAX) ? ROUTED_HOPS : 1;
    return 0;
}

int mcast_route_choose(const struct mcast_request *request, struct mcast_route *route)
{
    const struct settings *settings = request->peers->settings;
    struct route_search search = {.request = request, .group = group_address_ip(&request->address)};
    char zone[IF_NAMESIZE];

    *route = (struct mcast_route){0};
    search.filter = group_address_filter(
        &request->address,
        *settings->multicast_interface ? settings->multicast_interface : settings->interfaces,
        zone);
    search.fd = FD_OPEN(socket(search.group.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (search.fd < 0)
        return fail_errno("cannot open a UDP socket");
    if (connect(search.fd, &search.group.any, search.group.size) == 0) /* this sends nothing */
        socket_local_address(search.fd, &search.routed);
    count_members(&search);

    int rc = interfaces_load(&search.interfaces);
    if (rc == 0)
        rc = choose(&search, route);
    interfaces_free(&search.interfaces);
    fd_close(&search.fd);
    return rc;
}
