/* What the kernel's routing tables say. Nothing is sent to the network. */
#ifndef WIREUP_BASE_ROUTE_H
#define WIREUP_BASE_ROUTE_H

#include "base/address.h"

/* The index of the interface by which packets from `source` to `target` leave, or 0. */
unsigned route_interface(const struct address *source, const struct address *target);

#endif
