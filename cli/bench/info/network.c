/* What `info` says of the network interfaces. */
#include "bench/info/info.h"

#include "net/interfaces.h"
#include "util/text.h"

#include <arpa/inet.h>
#include <limits.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

static json_t *addresses_of(const struct interfaces *known, const char *name)
{
    json_t *addresses = json_array();
    char text[INET6_ADDRSTRLEN];

    for (int i = 0; i < known->count; i++) {
        const struct interface *each = &known->all[i];
        const struct address *address = &each->address;
        int family = address->any.sa_family;
        const void *bytes =
            family == AF_INET ? (const void *)&address->v4.sin_addr : &address->v6.sin6_addr;
        if (strcmp(each->name, name) == 0 && inet_ntop(family, bytes, text, sizeof text))
            json_array_append_new(addresses, json_sprintf("%s/%d", text, each->prefix));
    }
    return addresses;
}

static json_t *speed_of(const char *name)
{
    char path[64], text[32];
    long megabits;

    snprintf(path, sizeof path, "/sys/class/net/%s/speed", name);
    if (text_read_file(path, text, sizeof text) > 0 && text_to_int(text, 1, INT_MAX, &megabits))
        return json_integer((json_int_t)megabits * 1000000);
    return json_null();
}

static json_t *describe(int fd, const struct interfaces *known, const char *name)
{
    struct ifreq request = {0};

    text_copy(request.ifr_name, sizeof request.ifr_name, name);
    bool up = ioctl(fd, SIOCGIFFLAGS, &request) == 0 && request.ifr_flags & IFF_RUNNING;
    json_t *mtu =
        ioctl(fd, SIOCGIFMTU, &request) == 0 ? json_integer(request.ifr_mtu) : json_null();
    return json_pack("{so sb so so so}", "name", report_string(name), "up", up, "mtu", mtu,
                     "bits_per_s", speed_of(name), "addresses", addresses_of(known, name));
}

static void advise(const struct interfaces *known, struct report *report)
{
    for (int i = 0; i < known->count; i++)
        if (!address_is_loopback(&known->all[i].address) &&
            !address_is_link_local(&known->all[i].address))
            return;
    report_finding(report,
                   (struct finding){"network", NULL,
                                    "Ranks in other network namespaces of this host can still use "
                                    "shared memory: give all of them one run_dir.",
                                    true},
                   "no interface has an address that another host could reach");
}

json_t *info_interfaces(struct report *report)
{
    struct if_nameindex *names = if_nameindex();
    struct interfaces known = {0};
    json_t *all = json_array();
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    interfaces_load(&known);
    for (const struct if_nameindex *each = names; each && each->if_name; each++)
        json_array_append_new(all, describe(fd, &known, each->if_name));
    advise(&known, report);
    interfaces_free(&known);
    if (names)
        if_freenameindex(names);
    if (fd >= 0)
        close(fd);
    return all;
}
