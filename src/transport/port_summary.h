/* An RDMA port in plain terms, for the command, which does not link rdma-core. */
#ifndef WIREUP_TRANSPORT_PORT_SUMMARY_H
#define WIREUP_TRANSPORT_PORT_SUMMARY_H

#include "util/settings.h"

/* Its pointers are valid only during the call that it is passed to. */
struct port_summary {
    const char *name;    /* "mlx5_0:1" */
    const char *link;    /* "InfiniBand", "RoCE" or "iWARP" */
    const char *state;   /* in libibverbs' words */
    const char *problem; /* why no job can use it, with advice; or NULL */
    int mtu, gigabits, numa_node, lid;
    bool offers[CM_METHODS];
    int address_count, pkey_count;
    const char *const *addresses;
    const uint16_t *pkeys;
};

#endif
