/* Socket addresses. */
#include "net/address.h"

#include "util/error.h"
#include "util/text.h"

#include <arpa/inet.h>
#include <limits.h>
#include <netdb.h>
#include <stdio.h>
#include <unistd.h>

struct address address_from_bytes(const void *bytes, size_t size, int port)
{
    struct address address;

    memset(&address, 0, sizeof address);
    address.any.sa_family = size == 4 ? AF_INET : AF_INET6;
    address.size = size == 4 ? sizeof address.v4 : sizeof address.v6;
    memcpy(size == 4 ? (void *)&address.v4.sin_addr : (void *)&address.v6.sin6_addr, bytes, size);
    address_set_port(&address, port);
    return address;
}

bool address_split_zone(const char *text, struct address *address, char zone[IF_NAMESIZE])
{
    struct ip_literal ip;

    if (!ip_literal_parse(text, &ip))
        return false;
    text_copy(zone, IF_NAMESIZE, ip.zone);
    *address = address_from_bytes(ip.bytes, ip.size, 0);
    return true;
}

unsigned address_zone_index(const char *zone)
{
    unsigned index = if_nametoindex(zone);
    char name[IF_NAMESIZE];
    long number;

    if (!index && text_to_int(zone, 1, INT_MAX, &number) && if_indextoname((unsigned)number, name))
        return (unsigned)number;
    return index;
}

bool address_from_text(const char *text, int port, struct address *address)
{
    char zone[IF_NAMESIZE];
    struct address parsed;

    if (!address_split_zone(text, &parsed, zone) ||
        (*zone && !(parsed.v6.sin6_scope_id = address_zone_index(zone))))
        return false;
    address_set_port(&parsed, port);
    *address = parsed;
    return true;
}

bool host_port_is_local(const struct host_port *host_port)
{
    struct address address;

    return !host_port->port || strcmp(host_port->host, "localhost") == 0 ||
           (address_from_text(host_port->host, 0, &address) && address_is_loopback(&address));
}

/* A host's own name need not be in any table. */
static bool names_this_host(const char *name)
{
    char own[HOST_TEXT_MAX] = "";

    gethostname(own, sizeof own - 1);
    return !*name || strcmp(name, "localhost") == 0 || strcmp(name, own) == 0;
}

int address_resolve(const char *host, int port, struct address *found, int capacity)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *list;
    char zone[IF_NAMESIZE];
    int count = 0;

    if (address_from_text(host, port, found))
        return 1;
    if (address_split_zone(host, found, zone))
        return fail(ENODEV, "the zone of %s is no interface of this host: see `ip link`", host);
    int rc = getaddrinfo(host, NULL, &hints, &list);
    if (rc != 0)
        return fail(EHOSTUNREACH, "the name %s does not resolve: %s", host, gai_strerror(rc));
    for (struct addrinfo *each = list; each && count < capacity; each = each->ai_next)
        if (address_from_socket(each->ai_addr, &found[count]))
            address_set_port(&found[count++], port);
    freeaddrinfo(list);
    return count ? count : fail(EHOSTUNREACH, "the name %s has no IP address", host);
}

int host_port_resolve(const struct host_port *host_port, struct address *found, int capacity)
{
    if (!host_port->port) {
        found[0] = address_of_path(host_port->host);
        return 1;
    }
    if (names_this_host(host_port->host) && capacity >= 2) {
        address_from_text("127.0.0.1", host_port->port, &found[0]);
        address_from_text("::1", host_port->port, &found[1]);
        return 2;
    }
    return address_resolve(host_port->host, host_port->port, found, capacity);
}

struct address address_of_path(const char *path)
{
    struct address address = {.size = sizeof address.local, .local.sun_family = AF_UNIX};

    text_copy(address.local.sun_path, sizeof address.local.sun_path, path);
    return address;
}

struct address address_abstract(const char *name)
{
    struct address address = {.local.sun_family = AF_UNIX};

    text_copy(address.local.sun_path + 1, sizeof address.local.sun_path - 1, name);
    address.size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 +
                               strlen(address.local.sun_path + 1));
    return address;
}

struct address address_of_inherited(int fd)
{
    return (struct address){.inherited = {.family = AF_UNSPEC, .fd = fd}};
}

struct reader address_bytes(const struct address *address)
{
    return address->any.sa_family == AF_INET ? reader_on(&address->v4.sin_addr, 4)
                                             : reader_on(&address->v6.sin6_addr, 16);
}

bool address_from_socket(const struct sockaddr *from, struct address *address)
{
    if (!from || (from->sa_family != AF_INET && from->sa_family != AF_INET6))
        return false;
    memset(address, 0, sizeof *address);
    address->size = from->sa_family == AF_INET ? sizeof address->v4 : sizeof address->v6;
    memcpy(&address->v6, from, address->size);
    if (from->sa_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&address->v6.sin6_addr))
        *address = address_from_bytes(address->v6.sin6_addr.s6_addr + 12, 4, address_port(address));
    return true;
}

bool address_is_ip(const struct address *address)
{
    return address->any.sa_family == AF_INET || address->any.sa_family == AF_INET6;
}

bool address_is_loopback(const struct address *address)
{
    if (address->any.sa_family == AF_INET)
        return address_bytes(address).at[0] == IN_LOOPBACKNET;
    return address->any.sa_family == AF_INET6 && IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
}

bool address_is_link_local(const struct address *address)
{
    return address->any.sa_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr);
}

bool address_in_subnet(const struct address *address, const struct address *subnet, int bits)
{
    struct reader a = address_bytes(address), b = address_bytes(subnet);

    if (address->any.sa_family != subnet->any.sa_family)
        return false;
    for (size_t i = 0; i < a.left && bits > 0; i++, bits -= 8)
        if ((a.at[i] ^ b.at[i]) >> (bits < 8 ? 8 - bits : 0))
            return false;
    return true;
}

bool address_same_ip(const struct address *a, const struct address *b)
{
    return address_is_ip(a) && address_in_subnet(a, b, 128);
}

/* Both families keep the port in the same place. */
int address_port(const struct address *address)
{
    return ntohs(address->v4.sin_port);
}

void address_set_port(struct address *address, int port)
{
    address->v4.sin_port = htons((uint16_t)port);
}

const char *address_ip_text(const struct address *address, char text[ADDRESS_TEXT_MAX])
{
    *text = '\0';
    inet_ntop(address->any.sa_family, address_bytes(address).at, text, ADDRESS_TEXT_MAX);
    return text;
}

const char *address_text(const struct address *address, char text[ADDRESS_TEXT_MAX])
{
    const char *path = address->local.sun_path;
    int family = address->any.sa_family;
    char ip[ADDRESS_TEXT_MAX], zone[IF_NAMESIZE];

    if (family == AF_UNSPEC) {
        snprintf(text, ADDRESS_TEXT_MAX, "descriptor %d", address->inherited.fd);
    } else if (family == AF_UNIX) {
        snprintf(text, ADDRESS_TEXT_MAX, "%s%s", *path ? "" : "@", *path ? path : path + 1);
    } else {
        address_ip_text(address, ip);
        if (family == AF_INET6 && address->v6.sin6_scope_id &&
            if_indextoname(address->v6.sin6_scope_id, zone))
            text_append(ip, sizeof ip, "%%%s", zone);
        snprintf(text, ADDRESS_TEXT_MAX, family == AF_INET ? "%s:%d" : "[%s]:%d", ip,
                 address_port(address));
    }
    return text;
}

void put_address(struct writer *writer, const struct address *address)
{
    struct reader bytes = address_bytes(address);

    put_sized(writer, bytes.at, bytes.left, 1);
}

struct address get_address(struct reader *reader, int port)
{
    static const uint8_t nowhere[4];
    struct reader bytes = get_sized(reader, 1);

    if (bytes.left == 4 || bytes.left == 16)
        return address_from_bytes(bytes.at, bytes.left, port);
    reader->bad = true;
    return address_from_bytes(nowhere, sizeof nowhere, port);
}

void put_optional_address(struct writer *writer, const struct address *address)
{
    if (address->size)
        put_address(writer, address);
    else
        put_number(writer, 0, 1);
}

struct address get_optional_address(struct reader *reader)
{
    if (!reader->left || reader->at[0])
        return get_address(reader, 0);
    get_part(reader, 1);
    return (struct address){0};
}
