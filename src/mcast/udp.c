/* A group's datagrams over UDP. Where the kernel can, a burst crosses its stack as one packet
 * (UDP_SEGMENT, UDP_GRO); elsewhere it still takes only one system call. */
#include "mcast/transport.h"
#include "util/fd.h"
#include "util/linux.h"
#include "util/text.h"

#include <linux/sock_diag.h>
#include <netinet/udp.h>
#include <stdlib.h>

enum {
    UDP_MAX = 65507,
    GRO_SLOTS = 8,        /* each takes 64 KiB, and more would leave the cache */
    KERNEL_OVERHEAD = 900 /* roughly what a datagram costs a socket's buffer beyond its bytes */
};

struct control_buffer {
    _Alignas(struct cmsghdr) char bytes[2 * CMSG_SPACE(sizeof(uint32_t)) +
                                        CMSG_SPACE(sizeof(struct timespec))];
};

struct udp {
    struct mcast_endpoint endpoint;
    struct address group;
    int max_segments;                 /* how many datagrams the kernel takes as one packet */
    int64_t peer_timeout, full_since; /* the second is 0 unless the last send met ENOBUFS */
    int slot_count, slots_used;
    size_t slot_size;
    uint8_t *slots;
    struct mmsghdr messages[BURST_MAX];
    struct iovec pieces[BURST_MAX];
    struct control_buffer controls[BURST_MAX];
    struct address *sources; /* for each slot, if the group is standalone */
};

static struct udp *udp_of(struct mcast_endpoint *endpoint)
{
    return container_of(endpoint, struct udp, endpoint);
}

static bool set(const struct udp *udp, int level, int name, int value)
{
    return setsockopt(udp->endpoint.fd, level, name, &value, sizeof value) == 0;
}

static int prepare_to_send(struct udp *udp, const struct mcast_route *route, bool offload)
{
    struct ip_mreqn via = {.imr_address = route->interface.address.v4.sin_addr,
                           .imr_ifindex = route->index};
    bool done =
        udp->group.any.sa_family == AF_INET
            ? setsockopt(udp->endpoint.fd, SOL_IP, IP_MULTICAST_IF, &via, sizeof via) == 0 &&
                  set(udp, SOL_IP, IP_MULTICAST_TTL, route->hops) &&
                  set(udp, SOL_IP, IP_MULTICAST_LOOP, route->loops) &&
                  set(udp, SOL_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO)
            : set(udp, SOL_IPV6, IPV6_MULTICAST_IF, route->index) &&
                  set(udp, SOL_IPV6, IPV6_MULTICAST_HOPS, route->hops) &&
                  set(udp, SOL_IPV6, IPV6_MULTICAST_LOOP, route->loops) &&
                  set(udp, SOL_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO);

    if (!done)
        return fail_errno("cannot send multicast through %s", route->interface.name);
    /* A kernel that lacks it would ignore it in a message, and send one huge datagram. */
    udp->max_segments = offload && set(udp, SOL_UDP, UDP_SEGMENT, 0) ? BURST_MAX : 1;
    return 0;
}

/* gVisor lacks MCAST_JOIN_GROUP, which would serve both families. */
static int add_membership(const struct udp *udp, int interface)
{
    struct ip_mreqn v4 = {.imr_multiaddr = udp->group.v4.sin_addr, .imr_ifindex = interface};
    struct ipv6_mreq v6 = {.ipv6mr_multiaddr = udp->group.v6.sin6_addr,
                           .ipv6mr_interface = (unsigned)interface};

    return udp->group.any.sa_family == AF_INET
               ? setsockopt(udp->endpoint.fd, SOL_IP, IP_ADD_MEMBERSHIP, &v4, sizeof v4)
               : setsockopt(udp->endpoint.fd, SOL_IPV6, IPV6_JOIN_GROUP, &v6, sizeof v6);
}

static int join_source(const struct udp *udp, const struct mcast_route *route,
                       const struct address *source)
{
    struct group_source_req request = {.gsr_interface = (uint32_t)route->index};
    char group[ADDRESS_TEXT_MAX], text[ADDRESS_TEXT_MAX];

    memcpy(&request.gsr_group, &udp->group.any, udp->group.size);
    memcpy(&request.gsr_source, &source->any, source->size);
    if (setsockopt(udp->endpoint.fd, udp->group.any.sa_family == AF_INET ? SOL_IP : SOL_IPV6,
                   MCAST_JOIN_SOURCE_GROUP, &request, sizeof request) == 0)
        return 0;
    return fail_errno("cannot join %s for the source %s on %s", address_text(&udp->group, group),
                      address_ip_text(source, text), route->interface.name);
}

/* Bound to the group's own address, the socket gets no other group's datagrams, and no unicast. */
static int join(struct udp *udp, const struct mcast_route *route,
                const struct source_filter *filter)
{
    char text[ADDRESS_TEXT_MAX];
    int rc = 0;

    address_text(&udp->group, text);
    if (udp->group.any.sa_family == AF_INET)
        set(udp, SOL_IP, IP_MULTICAST_ALL, 0); /* or it hears the group on every interface */
    if (!set(udp, SOL_SOCKET, SO_REUSEADDR, 1) ||
        bind(udp->endpoint.fd, &udp->group.any, udp->group.size) < 0)
        return fail_errno("cannot listen at %s (another port can follow the group's address)",
                          text);
    if (!filter->count && add_membership(udp, route->index) < 0)
        return fail_errno("cannot join %s on %s", text, route->interface.name);
    for (int i = 0; rc == 0 && i < filter->count; i++)
        rc = join_source(udp, route, &filter->addresses[i]);
    return rc;
}

static void size_buffer(struct udp *udp, int wanted)
{
    int granted = 0;

    if (!set(udp, SOL_SOCKET, SO_RCVBUFFORCE, wanted))
        set(udp, SOL_SOCKET, SO_RCVBUF, wanted);
    getsockopt(udp->endpoint.fd, SOL_SOCKET, SO_RCVBUF, &granted, &(socklen_t){sizeof granted});
    udp->endpoint.backlog = 1 + (size_t)granted / (udp->endpoint.max_size + KERNEL_OVERHEAD);
}

/* A standalone receiver also reports on other programs' datagrams, which may be of any size. */
static int prepare_to_receive(struct udp *udp, const struct settings *settings, bool standalone)
{
    bool gro = settings->multicast_gro && set(udp, SOL_UDP, UDP_GRO, 1);

    size_buffer(udp, settings->multicast_buffer);
    if (set(udp, SOL_SOCKET, SO_RXQ_OVFL, 1))
        udp->endpoint.per_drop = gro ? BURST_MAX : 1;
    udp->slot_size = round_up(gro || standalone ? UDP_MAX : udp->endpoint.max_size, 64);
    udp->slots_used = udp->slot_count = udp->slot_size > (size_t)16 * KIB ? GRO_SLOTS : BURST_MAX;
    udp->slots = malloc(udp->slot_size * (size_t)udp->slot_count);
    if (standalone) {
        udp->sources = calloc((size_t)udp->slot_count, sizeof *udp->sources);
        set(udp, SOL_SOCKET, SO_TIMESTAMPNS, 1);
    }
    if (!udp->slots || (standalone && !udp->sources))
        return fail_memory("datagrams");
    for (int i = 0; i < udp->slot_count; i++) {
        udp->pieces[i] = (struct iovec){udp->slots + (size_t)i * udp->slot_size, udp->slot_size};
        udp->messages[i].msg_hdr =
            (struct msghdr){.msg_name = standalone ? &udp->sources[i].any : NULL,
                            .msg_iov = &udp->pieces[i],
                            .msg_iovlen = 1,
                            .msg_control = &udp->controls[i]};
    }
    return 0;
}

static void udp_close(struct mcast_endpoint *endpoint)
{
    fd_close(&endpoint->fd);
    free(udp_of(endpoint)->slots);
    free(udp_of(endpoint)->sources);
    free(udp_of(endpoint));
}

static int udp_open(const struct mcast_request *request, struct mcast_endpoint **endpoint)
{
    const struct settings *settings = request->peers->settings;
    bool ipv4 = group_address_is_ipv4(&request->address);
    struct mcast_route route;
    int rc = mcast_route_choose(request, &route);

    if (rc < 0)
        return rc;
    struct udp *udp = calloc(1, sizeof *udp);
    if (!udp)
        return fail_memory("a group");
    udp->peer_timeout = settings->peer_timeout;
    udp->group = group_address_ip(&request->address);
    if (!ipv4)
        udp->group.v6.sin6_scope_id = (uint32_t)route.index;
    udp->endpoint.transport = &mcast_udp;
    udp->endpoint.max_size = min_size((size_t)route.mtu - (ipv4 ? 20 : 40) - 8, UDP_MAX);
    text_copy(udp->endpoint.device, sizeof udp->endpoint.device, route.interface.name);
    udp->endpoint.fd =
        FD_OPEN(socket(udp->group.any.sa_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (udp->endpoint.fd < 0)
        rc = fail_errno("cannot open a UDP socket");
    if (rc == 0 && request->role & ROLE_SEND)
        rc = prepare_to_send(udp, &route, settings->multicast_gso);
    if (rc == 0 && request->role & ROLE_RECEIVE &&
        (rc = prepare_to_receive(udp, settings, !request->roles)) == 0)
        rc = join(udp, &route, &request->filter);
    if (rc < 0)
        udp_close(&udp->endpoint);
    else
        *endpoint = &udp->endpoint;
    return rc;
}

/* These three return how many datagrams went, or -1 with errno set. */
static int send_as_one(struct udp *udp, struct iovec *pieces, int count, size_t each)
{
    struct control_buffer control = {0};
    struct msghdr message = {.msg_name = &udp->group.any,
                             .msg_namelen = udp->group.size,
                             .msg_iov = pieces,
                             .msg_iovlen = 2 * (size_t)count,
                             .msg_control = &control,
                             .msg_controllen = CMSG_SPACE(sizeof(uint16_t))};
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);

    *header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof(uint16_t)), .cmsg_level = SOL_UDP, .cmsg_type = UDP_SEGMENT};
    memcpy(CMSG_DATA(header), &(uint16_t){(uint16_t)each}, sizeof(uint16_t));
    return sendmsg(udp->endpoint.fd, &message, 0) < 0 ? -1 : count;
}

static int send_apart(struct udp *udp, struct iovec *pieces, int count)
{
    struct mmsghdr messages[BURST_MAX];

    for (int i = 0; i < count; i++, pieces += 2)
        messages[i].msg_hdr = (struct msghdr){.msg_name = &udp->group.any,
                                              .msg_namelen = udp->group.size,
                                              .msg_iov = pieces,
                                              .msg_iovlen = 2};
    return sendmmsg(udp->endpoint.fd, messages, (unsigned)count, 0);
}

static int send_pieces(struct udp *udp, struct iovec *pieces, int count, size_t each)
{
    for (;;) {
        int together =
            (int)min_size(min_size((size_t)count, UDP_MAX / each), (size_t)udp->max_segments);
        if (together <= 1)
            return send_apart(udp, pieces, count);
        int sent = send_as_one(udp, pieces, together, each);
        if (sent >= 0 || (errno != EIO && errno != EINVAL))
            return sent;
        /* Before Linux 5.16 the headers counted towards the limit, so a full burst is too much.
         * Otherwise the device computes no checksums, or the route has IPsec. */
        udp->max_segments = errno == EINVAL && together > BURST_MAX / 2 ? BURST_MAX / 2 : 1;
    }
}

/* ENOBUFS comes from a full queue, which soon drains, but also from a lasting lack of memory. */
static bool may_yet_drain(struct udp *udp)
{
    int64_t now = clock_now();

    if (!udp->full_since)
        udp->full_since = now;
    return now - udp->full_since < udp->peer_timeout;
}

static int udp_send(struct mcast_endpoint *endpoint, const struct burst *burst)
{
    struct udp *udp = udp_of(endpoint);
    struct iovec pieces[2 * BURST_MAX], *piece = pieces;
    char text[ADDRESS_TEXT_MAX];

    for (int i = 0; i < burst->count; i++) {
        *piece++ = (struct iovec){(void *)burst->headers[i], DATAGRAM_HEADER};
        *piece++ = (struct iovec){(void *)(burst->data + (size_t)i * burst->each),
                                  burst_size_of(burst, i)};
    }
    int sent = send_pieces(udp, pieces, burst->count, DATAGRAM_HEADER + burst->each);
    if (sent >= 0 || errno != ENOBUFS)
        udp->full_since = 0;
    if (sent >= 0 || errno == EAGAIN || errno == EINTR || (errno == ENOBUFS && may_yet_drain(udp)))
        return sent < 0 ? 0 : sent;
    return fail_errno("%scannot send to %s through %s",
                      errno == EPERM ? "this host's firewall is in the way: " : "",
                      address_text(&udp->group, text), endpoint->device);
}

static int64_t nanoseconds_in(const struct cmsghdr *stamp)
{
    struct timespec time;

    memcpy(&time, CMSG_DATA(stamp), sizeof time);
    return (int64_t)time.tv_sec * 1000 * MILLISECOND + time.tv_nsec;
}

static struct mcast_packet describe(struct mmsghdr *message, struct address *source)
{
    struct msghdr *header = &message->msg_hdr;
    uint32_t size = header->msg_flags & MSG_TRUNC ? 0 : message->msg_len;
    struct mcast_packet packet = {.bytes = header->msg_iov->iov_base, .size = size, .each = size};

    for (struct cmsghdr *each = CMSG_FIRSTHDR(header); each; each = CMSG_NXTHDR(header, each)) {
        if (each->cmsg_level == SOL_UDP && each->cmsg_type == UDP_GRO)
            memcpy(&packet.each, CMSG_DATA(each), sizeof packet.each);
        else if (each->cmsg_level == SOL_SOCKET && each->cmsg_type == SO_RXQ_OVFL)
            memcpy(&packet.drops, CMSG_DATA(each), sizeof packet.drops);
        else if (each->cmsg_level == SOL_SOCKET && each->cmsg_type == SCM_TIMESTAMPNS)
            packet.arrived_at = nanoseconds_in(each);
    }
    if (source)
        source->size = header->msg_namelen;
    packet.source = source;
    return packet;
}

static int udp_receive(struct mcast_endpoint *endpoint, struct mcast_packet packets[BURST_MAX])
{
    struct udp *udp = udp_of(endpoint);

    for (int i = 0; i < udp->slots_used; i++) {
        udp->messages[i].msg_hdr.msg_controllen = sizeof udp->controls[i];
        udp->messages[i].msg_hdr.msg_namelen = udp->sources ? udp->group.size : 0;
    }
    int count = recvmmsg(endpoint->fd, udp->messages, (unsigned)udp->slot_count, 0, NULL);
    udp->slots_used = count < 0 ? 0 : count;
    if (count < 0 && errno != EAGAIN && errno != EINTR)
        return fail_errno("cannot receive multicast on %s", endpoint->device);
    for (int i = 0; i < count; i++)
        packets[i] = describe(&udp->messages[i], udp->sources ? &udp->sources[i] : NULL);
    return udp->slots_used;
}

static uint32_t udp_arm(struct mcast_endpoint *endpoint, enum group_role awaited)
{
    (void)endpoint;
    return (awaited & ROLE_SEND ? EPOLLOUT : 0) | (awaited & ROLE_RECEIVE ? EPOLLIN : 0);
}

static uint32_t udp_drops(struct mcast_endpoint *endpoint)
{
    uint32_t figures[SK_MEMINFO_VARS] = {0};

    getsockopt(endpoint->fd, SOL_SOCKET, SO_MEMINFO, figures, &(socklen_t){sizeof figures});
    return figures[SK_MEMINFO_DROPS];
}

const struct mcast_transport mcast_udp = {udp_open,    udp_close, udp_send,
                                          udp_receive, udp_arm,   udp_drops};
