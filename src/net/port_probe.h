/* Tells a process that has gone from a firewall that resets TCP, since both refuse a dial.
 *
 * A process holds the UDP port with the number of its TCP port, and never reads it. A datagram for
 * that port is refused too only once the process has gone. */
#ifndef WIREUP_NET_PORT_PROBE_H
#define WIREUP_NET_PORT_PROBE_H

#include "net/address.h"
#include "progress/poller.h"

/* Returns the descriptor that holds the port, or -1. */
int port_hold(int port);

/* All zeros is a probe that is not running. */
struct port_probe {
    struct poller *poller; /* while it runs */
    struct watch watch;
    void (*refused)(struct port_probe *probe);
};

/* Sends one datagram. `refused` runs from the poller, if at all, and ends the probe. */
void port_probe_start(struct port_probe *probe, struct poller *poller, const struct address *to,
                      void (*refused)(struct port_probe *));
void port_probe_stop(struct port_probe *probe);

#endif
