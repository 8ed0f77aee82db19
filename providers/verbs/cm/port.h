/* This host's RDMA devices and ports, for every user of verbs. */
#ifndef WIREUP_PROVIDERS_VERBS_CM_PORT_H
#define WIREUP_PROVIDERS_VERBS_CM_PORT_H

#include "net/interfaces.h"
#include "transport/device_summary.h"
#include "verbs/cm/port_info.h"

enum { SOFT_IWARP_VENDOR = 0x626d74 };

struct verbs_device {
    struct ibv_device *verbs;
    struct ibv_device_attr limits;
    int numa_node; /* -1: unknown */
};

struct verbs_port {
    struct verbs_device *device;
    uint8_t number;
    struct ibv_port_attr attr;
    struct port_info info;
    int pkey_indexes[PKEYS_MAX];
};

struct verbs_ports {
    struct ibv_device **list;
    struct verbs_device *devices;
    struct verbs_port *all;
    int device_count, count;
    char unopened[200]; /* why the first device that could not be opened was not */
};

/* Opens each device for a moment, and reads its ports, active or not. If a port has too many GIDs
 * to keep, the one at `gid_index` is among those kept. -ENODEV if there is no device. Call
 * ports_free also after a failure. */
int ports_load(struct verbs_ports *ports, int gid_index);
void ports_free(struct verbs_ports *ports);

/* Stores the ports that work and that the settings allow, and returns how many. If there is none,
 * the error says why: -EINVAL if a setting is at fault, with the values that would work. */
int ports_usable(const struct verbs_ports *ports, const struct settings *settings,
                 struct verbs_port **usable, int capacity);

/* The port's info, without the sources that the settings rule out. */
struct port_info port_allowed_info(const struct verbs_port *port, const struct settings *settings);

/* Where the port's table has its best key for the partition of `pkey`, or -1. */
int port_pkey_index(const struct verbs_port *port, uint16_t pkey);
/* NULL if the method can work on the port; otherwise why not. */
const char *port_rules_out(const struct verbs_port *port, enum cm_method method);

/* Fails if the port would take this traffic class and not apply it. */
int port_check_traffic_class(const struct verbs_port *port, int traffic_class);

/* As `list_ports` of struct transport_module. */
const char *verbs_list_ports(void (*show)(void *arg, const struct port_summary *port), void *arg);

static inline bool port_is_soft_iwarp(const struct verbs_port *port)
{
    return port->device->limits.vendor_id == SOFT_IWARP_VENDOR;
}

/* As fail_errno, with the limit on locked memory where that may be the cause. `need` is in bytes,
 * or 0 if unknown. */
int fail_locking(int rank, size_t need, const char *what);

#endif
