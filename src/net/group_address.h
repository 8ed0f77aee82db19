/* A multicast group's address, in every form that a user may have it. */
#ifndef WIREUP_NET_GROUP_ADDRESS_H
#define WIREUP_NET_GROUP_ADDRESS_H

#include "net/address.h"

enum { GROUP_PORT = 18600 };

/* An IPv6 group and an MGID are the same 16 bytes. An IPv4 group is ::ffff:a.b.c.d, which is also
 * its MGID on RoCE v2. */
struct group_address {
    uint8_t bytes[16];
    int port;               /* for UDP */
    char zone[IF_NAMESIZE]; /* the interface, if one was given as in ff02::77%eth0; else empty */
};

/* Accepts 239.1.2.3[:PORT], ff15::77, [ff02::77%eth0]:PORT, an MGID as saquery prints it (like
 * IPv6, or as two 0x halves), and perftest's 16 bytes between colons. Otherwise -EINVAL, with a
 * text. */
int group_address_parse(const char *text, struct group_address *group);

/* A group for use inside one site, picked by `seed`. */
struct group_address group_address_derive(uint64_t seed, bool ipv4);

bool group_address_is_ipv4(const struct group_address *group);
struct address group_address_ip(const struct group_address *group);

/* The filter of interfaces.h for the group's interface: its zone, or else `otherwise`. */
const char *group_address_filter(const struct group_address *group, const char *otherwise,
                                 char name[IF_NAMESIZE]);

/* Returns `text`, which has the port only if that is not the usual one. */
const char *group_address_text(const struct group_address *group, char text[ADDRESS_TEXT_MAX]);

#endif
