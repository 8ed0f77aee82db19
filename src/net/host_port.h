/* The sockets for an address that a user has written: host:port, or a path. */
#ifndef WIREUP_NET_HOST_PORT_H
#define WIREUP_NET_HOST_PORT_H

#include "net/address.h"

/* As socket_listen. It replaces a socket file that nobody listens at. */
int host_port_listen(const struct host_port *host_port);

/* As host_port_resolve, but a link-local address without a zone gives one for each interface. */
int host_port_find(const struct host_port *host_port, struct address *found, int capacity);

#endif
