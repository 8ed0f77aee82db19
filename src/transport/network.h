/* A network that joins this rank to a peer: one link at each end, or one RDMA port. */
#ifndef WIREUP_TRANSPORT_NETWORK_H
#define WIREUP_TRANSPORT_NETWORK_H

#include "net/address.h"
#include "util/settings.h"

struct network {
    char name[DEVICE_NAME_MAX + 5]; /* of this rank's interface or port */
    int speed;                      /* that it claims, in Mbit/s */
    bool can_open;                  /* false if NAT hides the other end */
    bool takes_streams;             /* several streams may be faster on it than one */
    uint16_t link;                  /* as interface_link; or the port's place among those usable */

    /* Only for TCP. */
    int their_link; /* negative if unknown */
    struct address from, to;
};

#endif
