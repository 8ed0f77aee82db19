/* The verbs transport's state for one port: a hub, with one CQ and one SRQ for all its peers. */
#ifndef WIREUP_PROVIDERS_VERBS_TRANSPORT_IFACE_H
#define WIREUP_PROVIDERS_VERBS_TRANSPORT_IFACE_H

#include "transport/rdma/rdma.h"
#include "util/handles.h"
#include "verbs/cm/manager.h"

enum { SEND_DEPTH = 96, REPOST_BATCH = SPARE_RECEIVES / 2 };

struct receive_buffer {
    uint8_t *bytes;
    uint32_t lkey;
};

struct verbs_iface {
    struct rdma_iface rdma;
    struct cm_resource resource;
    struct wu_cm *cm;
    struct ibv_pd *pd;
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    struct ibv_srq *srq;
    struct watch watch;
    bool is_xrc, is_iwarp, is_soft_iwarp, armed, opened;
    size_t pinned;
    struct receive_slab *slabs;
    struct receive_buffer *spent[REPOST_BATCH];
    int spent_count;
    struct handles queues;
};

/* The sending half of a QP. Under XRC several paths share one. */
struct verbs_send_queue {
    struct ibv_qp *qp;
    uint32_t handle, depth;
    uint32_t posted, retired, signalled; /* counts of work requests */
    uint32_t completed;                  /* the highest; on iWARP it may be ahead of `retired` */
    uint32_t reads_out;                  /* counted only on iWARP */
    struct list ops;                     /* posted, oldest first */
    int users;
};

struct verbs_path {
    struct rdma_path rdma;
    struct verbs_iface *iface;
    struct verbs_send_queue *queue; /* while the manager has the lane */
    uint32_t remote_srq;
    const char *method;
};

struct verbs_mr {
    struct mem_reg pin;
    struct ibv_mr *mr;
    struct verbs_iface *iface;
};

static inline struct verbs_iface *verbs_iface_of(struct rdma_iface *rdma)
{
    return container_of(rdma, struct verbs_iface, rdma);
}

static inline struct verbs_path *verbs_path_of(struct rdma_path *path)
{
    return container_of(path, struct verbs_path, rdma);
}

/* ---- station.c ---- */

/* Opens it on first use, and starts its client with these callbacks and itself as `arg`. */
int verbs_iface_get(struct verbs_devices *devices, struct verbs_port *port, wu_cm_client client,
                    struct verbs_iface **out);

/* ---- queue.c ---- */

int queue_attach(struct verbs_path *path, const wu_lane *lane);
void queue_detach(struct verbs_path *path);
bool queue_inject(struct rdma_path *base, const void *bytes, size_t size);
void queue_post(struct rdma_path *base);
void queue_complete(struct verbs_iface *iface, const struct ibv_wc *completion);

/* A send's wr_id is odd. A receive's is its receive_buffer, and the manager's own is 0. */
static inline bool is_send_id(uint64_t wr_id)
{
    return wr_id & 1;
}

#endif
