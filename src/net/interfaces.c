/* This host's network interfaces: their IP addresses and speeds. */
#include "net/interfaces.h"

#include "net/route.h"
#include "util/clock.h"
#include "util/error.h"
#include "util/fd.h"
#include "util/linux.h"
#include "util/text.h"

#include <fnmatch.h>
#include <glob.h>
#include <ifaddrs.h>
#include <limits.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>

enum {
    ASSUMED_SPEED = 1000, /* the NICs of most virtual machines report none */
    TUNNEL_SPEED = 1,     /* a tunnel reports any figure, and is slower than the link below it */
    BYTES_IN_MEGABIT = 125000,
};

static int prefix_of(const struct sockaddr *mask)
{
    struct address bits;
    int count = 0;

    if (!address_from_socket(mask, &bits))
        return 128;
    for (struct reader bytes = address_bytes(&bits); bytes.left;)
        count += __builtin_popcountll(get_number(&bytes, 4));
    return count;
}

bool interface_is_for_containers(const char *name)
{
    static const char *const names[] = {"docker*",   "br-*",  "virbr*", "cni*",     "podman*",
                                        "lx[cd]br*", "veth*", "cali*",  "flannel*", "cilium_*"};

    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (fnmatch(names[i], name, 0) == 0)
            return true;
    return false;
}

/* It leads only to containers, or has no carrier. */
static bool stays_in_host(const struct ifaddrs *interface)
{
    return interface_is_for_containers(interface->ifa_name) ||
           !(interface->ifa_flags & IFF_RUNNING);
}

static void add_all(struct interfaces *interfaces, const struct ifaddrs *list, bool in_host)
{
    for (const struct ifaddrs *each = list; each; each = each->ifa_next) {
        struct interface *interface = &interfaces->all[interfaces->count];
        if (!(each->ifa_flags & IFF_UP) || stays_in_host(each) != in_host ||
            !address_from_socket(each->ifa_addr, &interface->address))
            continue;
        text_copy(interface->name, sizeof interface->name, each->ifa_name);
        interface->prefix = prefix_of(each->ifa_netmask);
        interface->flags = each->ifa_flags;
        interfaces->count++;
    }
}

int interfaces_load(struct interfaces *interfaces)
{
    struct ifaddrs *list;
    size_t count = 1;

    *interfaces = (struct interfaces){0};
    if (TEMP_FAILURE_RETRY(getifaddrs(&list)) < 0)
        return fail_errno("cannot list the network interfaces");
    for (struct ifaddrs *each = list; each; each = each->ifa_next)
        count++;
    interfaces->all = calloc(count, sizeof *interfaces->all);
    if (interfaces->all) {
        add_all(interfaces, list, false);
        add_all(interfaces, list, true);
    }
    freeifaddrs(list);
    return interfaces->all ? 0 : fail_memory("the list of network interfaces");
}

void interfaces_free(struct interfaces *interfaces)
{
    free(interfaces->all);
    *interfaces = (struct interfaces){0};
}

const struct interface *interfaces_find(const struct interfaces *interfaces,
                                        const struct address *address)
{
    for (int i = 0; i < interfaces->count; i++)
        if (address_same_ip(address, &interfaces->all[i].address))
            return &interfaces->all[i];
    return NULL;
}

/* Replaces the name by that of the one interface that it is stacked on. A bond has several. */
static bool find_lower(char name[IF_NAMESIZE])
{
    char pattern[64];
    glob_t found;

    snprintf(pattern, sizeof pattern, "/sys/class/net/%.*s/lower_*", (int)strcspn(name, ":"), name);
    bool has_one = glob(pattern, GLOB_NOSORT, NULL, &found) == 0 && found.gl_pathc == 1;
    if (has_one)
        text_copy(name, IF_NAMESIZE, strrchr(found.gl_pathv[0], '/') + strlen("/lower_"));
    globfree(&found);
    return has_one;
}

uint16_t interface_link(const struct interface *interface)
{
    char name[IF_NAMESIZE];
    bool is_stacked = false;

    text_copy(name, sizeof name, interface->name);
    while (find_lower(name))
        is_stacked = true;
    return (uint16_t)(is_stacked ? address_zone_index(name) : interface->index);
}

int interfaces_add_zones(const struct interfaces *interfaces, const char *filter,
                         const struct address *link_local, struct address *zoned, int capacity)
{
    int count = 0;

    for (int i = 0; i < interfaces->count && count < capacity; i++) {
        const struct interface *own = &interfaces->all[i];
        if (!address_is_link_local(&own->address) || !interfaces_filter_accepts(filter, own))
            continue;
        zoned[count] = *link_local;
        zoned[count++].v6.sin6_scope_id = own->address.v6.sin6_scope_id;
    }
    return count;
}

static bool is_in_zone(const struct interface *interface, const char *zone)
{
    long index;

    return !*zone || strcmp(zone, interface->name) == 0 ||
           (text_to_int(zone, 1, INT_MAX, &index) && address_is_link_local(&interface->address) &&
            index == interface->address.v6.sin6_scope_id);
}

static bool covers(const struct filter_item *item, const struct interface *interface)
{
    if (!item->subnet.size)
        return fnmatch(item->name, interface->name, 0) == 0;
    struct address subnet = address_from_bytes(item->subnet.bytes, item->subnet.size, 0);
    return address_in_subnet(&interface->address, &subnet, item->prefix) &&
           is_in_zone(interface, item->subnet.zone);
}

bool interfaces_filter_accepts(const char *filter, const struct interface *interface)
{
    bool excludes_all = filter[strspn(filter, " \t")] == '^';
    bool accepted = excludes_all || !*filter;
    struct filter_item item;

    for (int rc; (rc = filter_next_item(&filter, &item));) {
        if (rc < 0 || !covers(&item, interface))
            continue;
        if (item.is_excluded || excludes_all)
            return false;
        accepted = true;
    }
    return accepted;
}

/* ---- Link speed: what the driver reports, or the rate to which tc-tbf(8) limits the link ---- */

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

static void apply_rate_limit(void *arg, unsigned index, uint64_t bytes_per_second)
{
    struct interfaces *interfaces = arg;
    int64_t speed = later((int64_t)(bytes_per_second / BYTES_IN_MEGABIT), 1);

    for (int i = 0; i < interfaces->count; i++)
        if (interfaces->all[i].index == index)
            interfaces->all[i].speed = (int)earlier(interfaces->all[i].speed, speed);
}

void interfaces_measure_speed(struct interfaces *interfaces)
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
    route_each_rate_limit(apply_rate_limit, interfaces);
}
