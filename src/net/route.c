/* Asks the kernel for routes and neighbours. */
#include "net/route.h"

#include "net/netlink.h"

struct message {
    struct nlmsghdr header;
    struct rtmsg route;
    uint8_t attributes[2 * RTA_SPACE(sizeof(struct in6_addr))];
};

static uint8_t add_address(struct message *message, unsigned short type, const struct address *ip)
{
    bool is_v4 = ip->any.sa_family == AF_INET;
    size_t size = is_v4 ? sizeof ip->v4.sin_addr : sizeof ip->v6.sin6_addr;
    struct rtattr *attribute = (struct rtattr *)((char *)message + message->header.nlmsg_len);

    *attribute = (struct rtattr){.rta_len = (unsigned short)RTA_LENGTH(size), .rta_type = type};
    memcpy(RTA_DATA(attribute), is_v4 ? (const void *)&ip->v4.sin_addr : &ip->v6.sin6_addr, size);
    message->header.nlmsg_len += attribute->rta_len;
    return (uint8_t)(8 * size);
}

static void take_route(void *index, struct reader body)
{
    get_part(&body, sizeof(struct rtmsg));
    struct reader value = netlink_attribute(body, RTA_OIF);
    get_bytes(&value, index, sizeof(unsigned));
}

unsigned route_interface(const struct address *source, const struct address *target)
{
    struct message message = {.header = {.nlmsg_len = NLMSG_LENGTH(sizeof message.route),
                                         .nlmsg_type = RTM_GETROUTE,
                                         .nlmsg_flags = NLM_F_REQUEST},
                              .route.rtm_family = (unsigned char)target->any.sa_family};
    unsigned index = 0;

    message.route.rtm_dst_len = add_address(&message, RTA_DST, target);
    if (source)
        message.route.rtm_src_len = add_address(&message, RTA_SRC, source);
    netlink_ask(&message.header, take_route, &index);
    return index;
}

/* These addresses are reserved for documentation, so no other route should cover them. */
unsigned route_default_interface(int family)
{
    struct address far_away;

    address_from_text(family == AF_INET ? "203.0.113.1" : "2001:db8:ffff::1", 0, &far_away);
    return route_interface(NULL, &far_away);
}

struct neighbour_walk {
    void (*visit)(void *arg, unsigned interface, const struct address *neighbour);
    void *arg;
};

static void take_neighbour(void *arg, struct reader body)
{
    const struct neighbour_walk *walk = arg;
    struct address address = {0};
    struct ndmsg entry;

    get_bytes(&body, &entry, sizeof entry);
    struct reader ip = netlink_attribute(body, NDA_DST);
    bool is_v4 = entry.ndm_family == AF_INET;
    address.any.sa_family = entry.ndm_family;
    get_bytes(&ip, is_v4 ? (void *)&address.v4.sin_addr : &address.v6.sin6_addr, is_v4 ? 4 : 16);
    if (!ip.bad && address_is_ip(&address) &&
        entry.ndm_state & (NUD_REACHABLE | NUD_STALE | NUD_DELAY | NUD_PROBE | NUD_PERMANENT))
        walk->visit(walk->arg, (unsigned)entry.ndm_ifindex, &address);
}

void route_each_neighbour(void (*visit)(void *arg, unsigned interface,
                                        const struct address *neighbour),
                          void *arg)
{
    struct {
        struct nlmsghdr header;
        struct ndmsg entry;
    } request = {.header = {.nlmsg_len = sizeof request,
                            .nlmsg_type = RTM_GETNEIGH,
                            .nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP}};

    netlink_ask(&request.header, take_neighbour, &(struct neighbour_walk){visit, arg});
}
