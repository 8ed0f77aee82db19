/* Chooses the interface and the hop limit for a group over UDP. */
#ifndef WIREUP_MCAST_ROUTE_H
#define WIREUP_MCAST_ROUTE_H

#include "mcast/transport.h"

struct mcast_route {
    struct interface interface;
    int index, mtu, hops;
    bool loops; /* another receiver may be on this host */
};

/* The members' subnets count first, and then the routing table. -ENETUNREACH if nothing will do. */
int mcast_route_choose(const struct mcast_request *request, struct mcast_route *route);

#endif
