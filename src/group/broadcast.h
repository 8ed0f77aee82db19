/* wu_broadcast under broadcast=multicast. */
#ifndef WIREUP_GROUP_BROADCAST_H
#define WIREUP_GROUP_BROADCAST_H

#include "group/group.h"

/* As collective_broadcast. The first call opens a group, and if that fails all use the tree. */
int groups_broadcast(struct groups *groups, int root, void *buffer, size_t size, int64_t deadline);

/* "tree", or the name of the medium that broadcasts have been using. */
const char *groups_broadcast_means(const struct groups *groups);

#endif
