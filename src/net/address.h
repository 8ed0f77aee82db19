/* Socket addresses: making, printing and encoding them. */
#ifndef WIREUP_NET_ADDRESS_H
#define WIREUP_NET_ADDRESS_H

#include "util/address_syntax.h"
#include "util/codec.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

enum { ADDRESS_TEXT_MAX = 128 };

/* AF_UNSPEC stands for an inherited socket, to which a dialler sends one end of a socket pair. */
struct address {
    socklen_t size;
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
        struct sockaddr_un local;
        struct {
            sa_family_t family;
            int fd;
        } inherited;
    };
};

/* Whether only this host can reach it. A name that merely resolves to loopback does not count. */
bool host_port_is_local(const struct host_port *host_port);

/* These return how many addresses they found, at least 1, or a negative errno: -ENODEV for a zone
 * that this host lacks. They may wait for DNS. The second gives loopback for this host's name. */
int address_resolve(const char *host, int port, struct address *found, int capacity);
int host_port_resolve(const struct host_port *host_port, struct address *found, int capacity);

/* The path or name must fit sun_path. */
struct address address_of_path(const char *path);
struct address address_abstract(const char *name);
struct address address_of_inherited(int fd);

/* From and to the 4 or 16 bytes of an IP address. */
struct address address_from_bytes(const void *bytes, size_t size, int port);
struct reader address_bytes(const struct address *address);

/* Accepts numeric IPv4 and IPv6. The latter may end in "%zone", an interface of this host. */
bool address_from_text(const char *text, int port, struct address *address);

/* As address_from_text, but gives the zone as text, since it may be meant for another host. */
bool address_split_zone(const char *text, struct address *address, char zone[IF_NAMESIZE]);

/* The index of the interface with this name or number, or 0. */
unsigned address_zone_index(const char *zone);

/* Accepts IP addresses only, and gives IPv4 for a mapped one. */
bool address_from_socket(const struct sockaddr *from, struct address *address);

bool address_is_ip(const struct address *address);
bool address_is_loopback(const struct address *address);
bool address_is_link_local(const struct address *address);

/* Whether the first `bits` of two IP addresses are equal; 128 compares all of either family. */
bool address_in_subnet(const struct address *address, const struct address *subnet, int bits);

/* Whether both are the same IP address, whatever their ports and zones. */
bool address_same_ip(const struct address *a, const struct address *b);

int address_port(const struct address *address);
void address_set_port(struct address *address, int port);

/* These return `text`. The first gives an IP address without its port and zone. */
const char *address_ip_text(const struct address *address, char text[ADDRESS_TEXT_MAX]);
const char *address_text(const struct address *address, char text[ADDRESS_TEXT_MAX]);

/* These encode an IP address, without its port. */
void put_address(struct writer *writer, const struct address *address);
struct address get_address(struct reader *reader, int port);

/* The same, or none: an address that is all zeros. */
void put_optional_address(struct writer *writer, const struct address *address);
struct address get_optional_address(struct reader *reader);

#endif
