/* What a job holds of this host's RDMA devices, until it ends. */
#ifndef WIREUP_PROVIDERS_VERBS_CM_RDMA_H
#define WIREUP_PROVIDERS_VERBS_CM_RDMA_H

#include "cm/broker.h"
#include "verbs/cm/port.h"

enum { USABLE_PORTS_MAX = 32 };

/* An open device. */
struct adapter {
    struct rdma *rdma;
    struct ibv_context *context;
    struct watch events;
    struct ibv_xrcd *xrcd;
    uint64_t xrc_domain; /* equal for ranks that share it */
    char *xrc_file;
};

struct rdma {
    struct tenant tenant;
    struct broker *broker;
    struct ports ports;
    struct adapter *adapters; /* one for each device */
    struct rdma_event_channel *channel;
    struct watch channel_watch;
};

/* Reads the ports on first use. An error's text does not name the rank. */
int rdma_of_job(struct broker *broker, int gid_index, struct rdma **out);

/* Opens the port's device on first use. */
int rdma_adapter(struct rdma *rdma, const struct port *port, struct adapter **out);

/* Opens the XRC domain on first use. NULL if the device has none. */
struct ibv_xrcd *adapter_xrcd(struct adapter *adapter);

/* The usable port that is best for the job's other hosts at large. */
int rdma_choose_port(struct rdma *rdma, const struct settings *settings, struct port **chosen);

int make_non_blocking(int fd);

#endif
