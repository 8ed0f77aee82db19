/* The speed of each link: what its driver reports, or the rate to which tc-tbf(8) holds it. */
#include "net/link_speed.h"

#include "net/netlink.h"
#include "net/route.h"
#include "util/clock.h"
#include "util/fd.h"
#include "util/text.h"

#include <linux/ethtool.h>
#include <linux/pkt_sched.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>

enum {
    ASSUMED_SPEED = 1000, /* the NICs of most virtual machines report none */
    TUNNEL_SPEED = 1,     /* a tunnel reports any figure, and is slower than the link below it */
    BYTES_IN_MEGABIT = 125000,
};

static void ask_driver(int fd, struct interface *interface)
{
    struct ethtool_cmd link = {.cmd = ETHTOOL_GSET};
    struct ifreq request = {0};

    text_copy(request.ifr_name, sizeof request.ifr_name, interface->name);
    if (ioctl(fd, SIOCGIFINDEX, &request) == 0)
        interface->index = (unsigned)request.ifr_ifindex;
    request.ifr_data = (void *)&link;
    uint32_t speed =
        ioctl(fd, SIOCETHTOOL, &request) == 0 ? (uint32_t)link.speed_hi << 16 | link.speed : 0;
    if (interface->flags & IFF_POINTOPOINT)
        interface->speed = TUNNEL_SPEED;
    else
        interface->speed = speed && speed <= LINK_SPEED_MAX ? (int)speed : ASSUMED_SPEED;
}

static void take_qdisc(void *arg, struct reader body)
{
    struct interfaces *interfaces = arg;
    struct tc_tbf_qopt bucket;
    struct tcmsg qdisc;
    uint64_t rate;

    get_bytes(&body, &qdisc, sizeof qdisc);
    struct reader kind = netlink_attribute(body, TCA_KIND);
    if (qdisc.tcm_parent != TC_H_ROOT || kind.left != sizeof "tbf" ||
        memcmp(kind.at, "tbf", kind.left) != 0)
        return;
    struct reader options = netlink_attribute(body, TCA_OPTIONS);
    struct reader narrow = netlink_attribute(options, TCA_TBF_PARMS);
    struct reader wide = netlink_attribute(options, TCA_TBF_RATE64);
    get_bytes(&narrow, &bucket, sizeof bucket);
    get_bytes(&wide, &rate, sizeof rate);
    int64_t speed = later((int64_t)((rate ? rate : bucket.rate.rate) / BYTES_IN_MEGABIT), 1);
    for (int i = 0; i < interfaces->count; i++)
        if (interfaces->all[i].index == (unsigned)qdisc.tcm_ifindex)
            interfaces->all[i].speed = (int)earlier(interfaces->all[i].speed, speed);
}

static void apply_shaping(struct interfaces *interfaces)
{
    struct {
        struct nlmsghdr header;
        struct tcmsg qdisc;
    } request = {.header = {.nlmsg_len = sizeof request,
                            .nlmsg_type = RTM_GETQDISC,
                            .nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP}};

    netlink_ask(&request.header, take_qdisc, interfaces);
}

void link_speed_measure(struct interfaces *interfaces)
{
    unsigned default_v4 = route_default_interface(AF_INET);
    unsigned default_v6 = route_default_interface(AF_INET6);
    int fd = FD_OPEN(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));

    for (int i = 0; i < interfaces->count; i++) {
        struct interface *each = &interfaces->all[i];
        ask_driver(fd, each);
        each->has_default_route =
            each->index && (each->index == default_v4 || each->index == default_v6);
        /* A container's own interface may have such a name too, but it has the default route. */
        if (!(each->flags & IFF_RUNNING) || each->flags & IFF_LOOPBACK ||
            (interface_is_for_containers(each->name) && !each->has_default_route))
            each->speed = 0;
    }
    fd_close(&fd);
    apply_shaping(interfaces);
}
