/* Chooses the interface and the hop limit for a group over UDP. */
#ifndef WIREUP_MCAST_ROUTE_H
#define WIREUP_MCAST_ROUTE_H

#include "mcast/medium.h"

struct route {
    struct interface interface;
    int index, mtu, hops;
    bool loops; /* another receiver may be on this host */
};

/* The members' subnets count first, and then the routing table. -ENETUNREACH if nothing will do. */
int route_choose(const struct medium_request *request, struct route *route);

#endif
