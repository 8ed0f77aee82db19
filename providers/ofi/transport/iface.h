/* The fabric transport's share of one libfabric domain: a completion queue, registrations and
 * receive buffers. It carries the packets of a hub. */
#ifndef WIREUP_PROVIDERS_OFI_TRANSPORT_IFACE_H
#define WIREUP_PROVIDERS_OFI_TRANSPORT_IFACE_H

#include "ofi/cm/manager.h"
#include "transport/rdma/rdma.h"

enum {
    COMPLETIONS_AT_ONCE = 16,
    RECEIVES_EACH = RX_CREDIT_PACKETS + COMPLETIONS_AT_ONCE, /* of a MSG endpoint */
    POLLFD_RANKS_MAX = 8,
};

enum ofi_wait_mode {
    WAIT_BY_POLLING, /* the queue has no wait object: a rank naps, and a sender rings */
    WAIT_ON_FD,      /* FI_WAIT_FD */
    WAIT_ON_POLLFDS, /* FI_WAIT_POLLFD */
};

struct ofi_mr {
    struct mem_reg pin;
    struct list link;
    struct ofi_iface *iface;
    struct fid_mr *region;
    void *descriptor;
    struct ofi_path *path; /* if it serves one transfer of that path's */
};

struct rx_buffer {
    struct fi_context2 context;
    struct list link; /* while it waits to be posted */
    struct rx_pool *pool;
    uint8_t *bytes;
};

/* The receive buffers of one endpoint. */
struct rx_pool {
    struct list link;
    struct fid_ep *endpoint; /* NULL once that has closed */
    struct ofi_path *path;   /* MSG */
    struct mem_reg *pin;
    uint8_t *memory;
    int count;
    struct rx_buffer buffers[];
};

struct ofi_iface {
    struct rdma_iface rdma;
    struct list link;
    struct wu_fabric *client;
    const struct ofi_quirks *quirks;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_ep *endpoint; /* RDM */
    struct fid_cq *cq;
    int memory_mode, paths_max;
    uint64_t send_flags, next_key;
    struct list pins, pools, unposted;

    /* Works and banks of closed endpoints, which the queue may name until it has been empty. */
    struct list retired_ops;
    bool has_retired;

    enum ofi_wait_mode wait_mode;
    int wait_fd; /* under WAIT_ON_FD */
    struct watch watch;
    struct timer poll_timer;
    int64_t poll_interval, awake_until;
    bool has_slept, has_warned;
    int ops_out; /* of open paths */
};

struct ofi_path {
    struct rdma_path rdma;
    struct ofi_transport *transport;
    struct ofi_iface *iface;
    struct fid_ep *endpoint;
    fi_addr_t address;
    struct rx_pool *pool; /* MSG */
    struct list posted;
    int transfers;       /* its pins */
    uint32_t bulk_until; /* the number after that of the last packet that was not injected */
    int64_t woke_peer_at;
    bool is_watched, has_moved; /* by a vigil; and since that last looked */
    const char *device;
};

static inline struct ofi_iface *ofi_iface_of(struct rdma_iface *rdma)
{
    return container_of(rdma, struct ofi_iface, rdma);
}

static inline struct ofi_path *ofi_path_of(struct rdma_path *path)
{
    return container_of(path, struct ofi_path, rdma);
}

static inline struct ofi_mr *ofi_mr_of(struct mem_reg *pin)
{
    return container_of(pin, struct ofi_mr, pin);
}

/* ---- station.c ---- */

/* What the transport asks of a provider, and can honour. NULL when out of memory. */
struct fi_info *ofi_transport_hints(enum fi_ep_type type);

/* Makes the queue. The rest has to wait for ofi_iface_start, until an RDM endpoint is enabled. */
int ofi_iface_open(struct wu_fabric *client, const wu_route *route, struct ofi_iface **out);
int ofi_iface_start(struct ofi_iface *iface);

/* Call it before the RDM endpoint closes. */
void ofi_iface_unbind(struct ofi_iface *iface);
void ofi_iface_close(struct ofi_iface *iface);

/* ---- bank.c ---- */

int rx_pool_open(struct ofi_iface *iface, struct fid_ep *endpoint, int count, struct rx_pool **out);

/* Its endpoint is closing. */
void rx_pool_retire(struct ofi_iface *iface, struct rx_pool *pool);
void rx_pools_free_retired(struct ofi_iface *iface);

/* Posts the slots that are waiting, as far as it can. Returns 0, or libfabric's error with the
 * bank that met it. */
int rx_pools_post(struct ofi_iface *iface, struct rx_pool **failed);

/* NULL unless `context` is a slot. */
struct rx_buffer *rx_buffer_find(const struct ofi_iface *iface, const void *context);

/* ---- queue.c ---- */

bool queue_inject(struct rdma_path *base, const void *bytes, size_t size);
void queue_post(struct rdma_path *base);
bool queue_poll(struct rdma_iface *rdma);

/* The path's endpoint or address is about to go. */
void queue_detach(struct ofi_path *path);

/* ---- sleep.c ---- */

bool sleep_arm(struct rdma_iface *rdma);
void sleep_unwatch(struct ofi_iface *iface);

/* The other rank has sent something that no descriptor announces. */
void sleep_on_wake_frame(struct ofi_iface *iface);

/* A transfer shows no completion until it ends, so the rank would nap through that moment. */
void sleep_expect_transfer(struct ofi_iface *iface);

/* One ring on the control link in each tick keeps the other rank's naps short. */
static inline void wake_peer(struct ofi_path *path)
{
    if (path->iface->wait_mode != WAIT_BY_POLLING || !path->rdma.path.events ||
        path->woke_peer_at == clock_tick())
        return;
    path->woke_peer_at = clock_tick();
    control_link_wake(path->rdma.link);
}

#endif
