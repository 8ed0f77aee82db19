/* This host's RDMA ports and network interfaces, as /sys and /proc show them. */
#ifndef WIREUP_CLI_BENCH_COORDINATOR_PORTS_H
#define WIREUP_CLI_BENCH_COORDINATOR_PORTS_H

#include "result/result.h"

#define RDMA_ROOT "/sys/class/infiniband/"

struct local_port {
    const char *name;
    const char *address, *subnet; /* "" for an RDMA port */
    bool lacks_carrier;
};

struct local_ports {
    struct local_port *all; /* an ARRAY */
    size_t count;
};

/* These list the ports that are up and that the settings allow. The caller frees `all`. */
struct local_ports ports_list_rdma(void);
struct local_ports ports_list_interfaces(void);

/* The addresses of the interface, or with NULL of all that the settings allow, each followed by a
 * space. */
const char *ports_addresses(const char *interface);

/* The interface that a path's device is, or that a RoCE port runs on; or NULL. */
const char *ports_interface_of(const char *device);

/* Its folder in /sys, or NULL if /sys shows another network namespace. */
const char *ports_interface_folder(const char *interface);

/* Counters of errors and drops. Their `rank` and `host` are not set. */
struct port_counters {
    struct port_counter *all; /* an ARRAY */
    size_t count;
};

/* All of them, with their increase since they began to count. */
struct port_counters ports_read_counters(void);

/* Those that have risen most since `before`, the largest increase first. Those that can make a
 * fault come before all others. */
struct port_counters ports_risen_counters(struct port_counters before);

#endif
