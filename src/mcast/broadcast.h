/* wu_broadcast under broadcast=multicast. */
#ifndef WIREUP_MCAST_BROADCAST_H
#define WIREUP_MCAST_BROADCAST_H

#include "mcast/group.h"

/* As collective_broadcast. The first call opens a group, and if that fails all use the tree. */
int groups_broadcast(struct groups *groups, int root, void *buffer, size_t size, int64_t deadline);

/* "tree", or the name of the medium that broadcasts have been using. */
const char *groups_broadcast_method(const struct groups *groups);

#endif
