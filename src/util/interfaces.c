/* This host's IP addresses. */
#include "util/interfaces.h"

#include "util/error.h"
#include "util/text.h"

#include <fnmatch.h>
#include <ifaddrs.h>
#include <limits.h>
#include <stdlib.h>

enum { ITEM_MAX = 80 };

static int prefix_of(const struct sockaddr *mask)
{
    struct address bits;
    int count = 0;

    if (!address_from_socket(mask, &bits))
        return 128;
    if (bits.any.sa_family == AF_INET)
        return __builtin_popcount(bits.v4.sin_addr.s_addr);
    for (int i = 0; i < 16; i++)
        count += __builtin_popcount(bits.v6.sin6_addr.s6_addr[i]);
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

static bool is_inward(const struct ifaddrs *interface)
{
    return interface_is_for_containers(interface->ifa_name) ||
           !(interface->ifa_flags & IFF_RUNNING);
}

static void add_all(struct interfaces *interfaces, const struct ifaddrs *list, bool inward)
{
    for (const struct ifaddrs *each = list; each; each = each->ifa_next) {
        struct interface *interface = &interfaces->all[interfaces->count];
        if (!(each->ifa_flags & IFF_UP) || is_inward(each) != inward ||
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
    while (getifaddrs(&list) < 0)
        if (errno != EINTR)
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
        if (address_in_subnet(address, &interfaces->all[i].address, 128))
            return &interfaces->all[i];
    return NULL;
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

/* Returns 1 if `item` covers the interface, 0 if not, and -1 if it is malformed. */
static int covers(char *item, const struct interface *interface)
{
    char *slash = strchr(item, '/'), zone[IF_NAMESIZE];
    struct address subnet;
    long bits = 128;

    if (slash)
        *slash = '\0';
    if (!address_split_zone(item, &subnet, zone)) {
        bool numeric = item[strspn(item, "0123456789.")] == '\0';
        return slash || numeric || strpbrk(item, " ^%") ? -1
                                                        : fnmatch(item, interface->name, 0) == 0;
    }
    if (slash && !text_to_int(slash + 1, 0, subnet.any.sa_family == AF_INET ? 32 : 128, &bits))
        return -1;
    return address_in_subnet(&interface->address, &subnet, (int)bits) &&
           is_in_zone(interface, zone);
}

bool interfaces_filter_valid(const char *filter)
{
    char item[ITEM_MAX];

    while (text_next_item(&filter, item, sizeof item))
        if (covers(item + (*item == '^'), &(struct interface){0}) < 0)
            return false;
    return true;
}

bool interfaces_filter_accepts(const char *filter, const struct interface *interface)
{
    bool excludes_all = filter[strspn(filter, " \t")] == '^';
    bool accepted = excludes_all || !*filter;
    char item[ITEM_MAX];

    while (text_next_item(&filter, item, sizeof item)) {
        bool negated = *item == '^';
        if (covers(item + negated, interface) != 1)
            continue;
        if (negated || excludes_all)
            return false;
        accepted = true;
    }
    return accepted;
}
