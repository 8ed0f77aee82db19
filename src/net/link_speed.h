/* How fast this host's network links are, as far as the kernel knows. */
#ifndef WIREUP_NET_LINK_SPEED_H
#define WIREUP_NET_LINK_SPEED_H

#include "util/interfaces.h"

enum { LINK_SPEED_MAX = (1 << 24) - 1 }; /* Mbit/s */

/* Sets `index`, `speed` and `has_default_route` of each interface. */
void link_speed_measure(struct interfaces *interfaces);

#endif
