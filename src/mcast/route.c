/* Chooses the interface and the hop limit for a group over UDP. */
#include "mcast/route.h"

#include "net/socket.h"
#include "util/fd.h"
#include "util/text.h"

#include <sys/ioctl.h>

enum { ROUTED_HOPS = 16, MEMBERS_SAMPLED = 64 };

struct survey {
    const struct medium_request *request;
    struct address group, routed; /* `routed` is the source that the kernel would pick */
    struct interfaces interfaces;
    const char *filter;
    int fd;
    int far_count; /* of the members on other hosts */
    bool near_receiver;
};

static bool is_near(const struct peers *peers, const struct card *card)
{
    const struct card *own = &peers->presence.card;

    return card_same_host(own, card) && !ids_differ(own->place.net_ns, card->place.net_ns);
}

static bool other_member(const struct survey *survey, int rank, struct card *card)
{
    const struct medium_request *request = survey->request;

    return request->roles && request->roles[rank] && rank != request->peers->rank &&
           peers_card(request->peers, rank, card);
}

static void count_members(struct survey *survey)
{
    const struct medium_request *request = survey->request;
    struct card card;

    survey->near_receiver = !request->roles;
    for (int rank = 0; rank < request->peers->size; rank++) {
        if (!other_member(survey, rank, &card))
            continue;
        if (!is_near(request->peers, &card))
            survey->far_count++;
        else if (request->roles[rank] & ROLE_RECEIVE)
            survey->near_receiver = true;
    }
}

/* An address that we have too, such as docker0's, says nothing of a shared network. */
static bool on_link(const struct survey *survey, const char *name, const struct card *card)
{
    for (int i = 0; i < survey->interfaces.count; i++) {
        const struct interface *own = &survey->interfaces.all[i];
        for (int j = 0; strcmp(own->name, name) == 0 && j < card->address_count; j++)
            if (address_in_subnet(&card->addresses[j], &own->address, own->prefix) &&
                !address_is_link_local(&own->address) &&
                !interfaces_find(&survey->interfaces, &card->addresses[j]))
                return true;
    }
    return false;
}

/* How many of the first `limit` members on other hosts have no address on this link. */
static int count_off_link(const struct survey *survey, const char *name, int limit)
{
    const struct peers *peers = survey->request->peers;
    struct card card;
    int count = 0;

    for (int rank = 0; rank < peers->size && limit; rank++) {
        if (!other_member(survey, rank, &card) || is_near(peers, &card))
            continue;
        count += !on_link(survey, name, &card);
        limit--;
    }
    return count;
}

static bool ask(const struct survey *survey, const char *name, unsigned long what,
                struct ifreq *answer)
{
    *answer = (struct ifreq){0};
    text_copy(answer->ifr_name, sizeof answer->ifr_name, name);
    return ioctl(survey->fd, what, answer) == 0;
}

/* Higher is better, and 0 will not do. */
static int merit(const struct survey *survey, const struct interface *interface)
{
    int family = survey->group.any.sa_family;
    bool local_job = survey->request->roles && !survey->far_count;
    const struct interface *routed = interfaces_find(&survey->interfaces, &survey->routed);
    bool is_routed = routed && strcmp(routed->name, interface->name) == 0;
    struct ifreq answer;

    if (interface->address.any.sa_family != family ||
        !ask(survey, interface->name, SIOCGIFFLAGS, &answer))
        return 0;
    /* Loopback keeps a local job's traffic off the network. Linux has no IPv6 multicast on it. */
    if (answer.ifr_flags & IFF_LOOPBACK) {
        bool named = *survey->filter && !strchr(survey->filter, '^') &&
                     interfaces_filter_accepts(survey->filter, interface);
        bool forced = *survey->request->peers->settings->multicast_interface;
        if (family != AF_INET || survey->far_count)
            return 0;
        return named || (local_job && !forced) || (is_routed && !*survey->filter) ? INT32_MAX : 0;
    }
    if (!(answer.ifr_flags & IFF_MULTICAST) ||
        !interfaces_filter_accepts(survey->filter, interface))
        return 0;
    return 1 + is_routed +
           2 * (MEMBERS_SAMPLED - count_off_link(survey, interface->name, MEMBERS_SAMPLED));
}

static int no_route(const struct survey *survey, const char *cause)
{
    bool ipv4 = survey->group.any.sa_family == AF_INET;
    char text[ADDRESS_TEXT_MAX];

    return fail(ENETUNREACH,
                "there is no multicast route to %s: %s%s%s. Name an interface with "
                "WIREUP_MULTICAST_INTERFACE, check that `ip addr` shows it UP and MULTICAST with "
                "an %s address, or add a route: ip route add %s dev INTERFACE",
                address_ip_text(&survey->group, text), cause, *survey->filter ? " among " : "",
                survey->filter, ipv4 ? "IPv4" : "IPv6", ipv4 ? "224.0.0.0/4" : "ff00::/8");
}

static int choose(const struct survey *survey, struct route *route)
{
    const struct medium_request *request = survey->request;
    int best = 0, hops = request->peers->settings->multicast_hops;
    struct ifreq index, mtu;
    bool tied = false;

    for (int i = 0; i < survey->interfaces.count; i++) {
        const struct interface *interface = &survey->interfaces.all[i];
        int value = merit(survey, interface);
        if (value > best) {
            best = value;
            route->interface = *interface;
            tied = false;
        } else if (value == best && strcmp(interface->name, route->interface.name) != 0) {
            tied = true;
        }
    }
    if (!best)
        return no_route(survey, "no interface can carry it");
    if (tied && !request->roles && !*survey->filter) /* a job's probes would show a bad guess */
        return no_route(survey, "several interfaces could carry it");
    if (!ask(survey, route->interface.name, SIOCGIFINDEX, &index) ||
        !ask(survey, route->interface.name, SIOCGIFMTU, &mtu))
        return fail_errno("cannot ask about the interface %s", route->interface.name);
    route->index = index.ifr_ifindex;
    route->mtu = mtu.ifr_mtu;
    route->loops = survey->near_receiver;
    if (hops)
        route->hops = hops;
    else if (request->roles && !survey->far_count)
        route->hops = 0;
    else
        route->hops = count_off_link(survey, route->interface.name, RANKS_MAX) ? ROUTED_HOPS : 1;
    return 0;
}

int route_choose(const struct medium_request *request, struct route *route)
{
    const struct settings *settings = request->peers->settings;
    struct survey survey = {.request = request, .group = group_address_ip(&request->address)};
    char zone[IF_NAMESIZE];

    *route = (struct route){0};
    survey.filter = group_address_filter(
        &request->address,
        *settings->multicast_interface ? settings->multicast_interface : settings->interfaces,
        zone);
    survey.fd = FD_OPEN(socket(survey.group.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (survey.fd < 0)
        return fail_errno("cannot open a UDP socket");
    if (connect(survey.fd, &survey.group.any, survey.group.size) == 0) /* this sends nothing */
        socket_local_address(survey.fd, &survey.routed);
    count_members(&survey);

    int rc = interfaces_load(&survey.interfaces);
    if (rc == 0)
        rc = choose(&survey, route);
    interfaces_free(&survey.interfaces);
    fd_close(&survey.fd);
    return rc;
}
