/* This host's IP addresses, and the `interfaces` setting that chooses among them. */
#ifndef WIREUP_BASE_INTERFACES_H
#define WIREUP_BASE_INTERFACES_H

#include "base/address.h"

#include <net/if.h>

struct interface {
    char name[IF_NAMESIZE];
    struct address address;
    int prefix; /* of its subnet, in bits */
};

struct interfaces {
    struct interface *all;
    int count;
};

/* Lists the addresses of the interfaces that are up. Those with no carrier, and containers'
 * bridges, come last. */
int interfaces_load(struct interfaces *interfaces);
void interfaces_free(struct interfaces *interfaces);

/* Whether its name is that of a bridge or a link that leads to containers. */
bool interface_is_for_containers(const char *name);

/* The interface that has this address, or NULL. */
const struct interface *interfaces_find(const struct interfaces *interfaces,
                                        const struct address *address);

/* A filter lists names, which may hold wildcards, and subnets. `^` before an item excludes it, and
 * before the first, all of them. The empty filter accepts everything. */
bool interfaces_filter_valid(const char *filter);
bool interfaces_filter_accepts(const char *filter, const struct interface *interface);

#endif
