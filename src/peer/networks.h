/* Finds the IP networks that this rank shares with a peer. Each link at either end is part of one
 * network at most, however many addresses it has. */
#ifndef WIREUP_PEER_NETWORKS_H
#define WIREUP_PEER_NETWORKS_H

#include "peer/local_address.h"
#include "transport/network.h"

struct networks {
    struct network all[PATHS_MAX];
    int count;
};

/* The place in the list of the network that a connection between these addresses is on, which it
 * adds if need be. -1 if there is no room, or `from` is unknown. */
int networks_add_connected(struct networks *networks, const struct local_address *local,
                           const struct peer_address *other, const struct address *from,
                           const struct address *to);

/* Adds those that the routes show now, and that are not listed yet. */
void networks_add_shared(struct networks *networks, const struct local_address *local,
                         const struct peer_address *other);

/* Whether packets from `from` to `to` leave by the interface that has `from`. Linux routes by the
 * destination alone, unless it has rules for the source. */
bool networks_route_fits(const struct local_address *local, const struct address *from,
                         const struct address *to);

#endif
