/* What a job holds of this host's RDMA devices, until it ends. */
#ifndef WIREUP_PROVIDERS_VERBS_CM_DEVICES_H
#define WIREUP_PROVIDERS_VERBS_CM_DEVICES_H

#include "cm/cm.h"
#include "verbs/cm/port.h"

enum { USABLE_PORTS_MAX = 32 };

/* A device as the job uses it. `context` is NULL until it is opened. */
struct verbs_adapter {
    struct verbs_devices *devices;
    struct ibv_context *context;
    struct watch events;
    struct ibv_xrcd *xrcd;
    uint64_t xrc_domain; /* equal for ranks that share it */
    char *xrc_file;
};

struct verbs_devices {
    struct cm_resource resource;
    struct conn_manager *manager;
    struct verbs_ports ports;
    struct verbs_adapter *adapters; /* one for each device */
    struct rdma_event_channel *channel;
    struct watch channel_watch;
};

/* Reads the ports on first use. An error's text does not name the rank. */
int verbs_devices_get(struct conn_manager *manager, int gid_index, struct verbs_devices **out);

static inline struct verbs_adapter *adapter_of(const struct verbs_devices *devices,
                                               const struct verbs_port *port)
{
    return &devices->adapters[port->device - devices->ports.devices];
}

/* Opens the port's adapter, unless it is open. */
int verbs_adapter_open(struct verbs_devices *devices, const struct verbs_port *port);

/* Opens the XRC domain on first use. NULL if the device has none. */
struct ibv_xrcd *adapter_xrcd(struct verbs_adapter *adapter);

/* Chooses the usable port that reaches most of the job's hosts, and of those the fastest. */
int verbs_choose_port(struct verbs_devices *devices, const struct settings *settings,
                      struct verbs_port **chosen);

int make_non_blocking(int fd);

#endif
