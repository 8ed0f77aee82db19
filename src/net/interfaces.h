/* This host's network interfaces, and the `interfaces` setting that chooses among them. */
#ifndef WIREUP_NET_INTERFACES_H
#define WIREUP_NET_INTERFACES_H

#include "net/address.h"

enum { LINK_SPEED_MAX = (1 << 24) - 1 }; /* Mbit/s */

/* One IP address of an interface. */
struct interface {
    char name[IF_NAMESIZE];
    struct address address;
    int prefix;     /* of its subnet, in bits */
    unsigned flags; /* IFF_* */
    /* Set by interfaces_measure_speed. */
    unsigned index;
    int speed; /* in Mbit/s; 0 for a link that is not expected to lead to other hosts */
    bool has_default_route;
};

struct interfaces {
    struct interface *all;
    int count;
};

/* Lists the addresses of the interfaces that are up. Those with no carrier, and containers'
 * bridges, come last. */
int interfaces_load(struct interfaces *interfaces);
void interfaces_free(struct interfaces *interfaces);

/* Sets `index`, `speed` and `has_default_route` of each, from what the kernel knows. */
void interfaces_measure_speed(struct interfaces *interfaces);

/* A number for the link that carries it, which its aliases, VLANs and macvlans share. It needs
 * `index`. */
uint16_t interface_link(const struct interface *interface);

/* Whether its name is that of a bridge or a link that leads to containers. */
bool interface_is_for_containers(const char *name);

/* The interface that has this address, or NULL. */
const struct interface *interfaces_find(const struct interfaces *interfaces,
                                        const struct address *address);

/* A link-local address means nothing without a zone. Stores a copy of it for each interface that
 * could lead there and that `filter` accepts, and returns how many. */
int interfaces_add_zones(const struct interfaces *interfaces, const char *filter,
                         const struct address *link_local, struct address *zoned, int capacity);

/* For the syntax of a filter, see util/address_syntax.h. The empty one accepts everything. */
bool interfaces_filter_accepts(const char *filter, const struct interface *interface);

#endif
