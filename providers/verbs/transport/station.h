/* The verbs transport's state for one port: a hub, with one CQ and one SRQ for all its peers. */
#ifndef WIREUP_PROVIDERS_VERBS_TRANSPORT_STATION_H
#define WIREUP_PROVIDERS_VERBS_TRANSPORT_STATION_H

#include "transport/rdma/packet.h"
#include "util/handles.h"
#include "verbs/cm/manager.h"

enum { SEND_DEPTH = 96, REPOST_BATCH = SPARE_RECEIVES / 2 };

struct receive_buffer {
    uint8_t *bytes;
    uint32_t lkey;
};

struct station {
    struct hub hub;
    struct tenant tenant;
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
struct send_queue {
    struct ibv_qp *qp;
    uint32_t handle, depth;
    uint32_t posted, retired, signalled; /* counts of work requests */
    uint32_t completed;                  /* the highest; on iWARP it may be ahead of `retired` */
    uint32_t reads_out;                  /* counted only on iWARP */
    struct list works;                   /* posted, oldest first */
    int users;
};

struct verbs_path {
    struct packet_path packets;
    struct station *station;
    struct send_queue *queue; /* while the manager has the lane */
    uint32_t remote_srq;
    const char *method;
};

struct verbs_pin {
    struct pin pin;
    struct ibv_mr *mr;
    struct station *station;
};

static inline struct station *station_of(struct hub *hub)
{
    return container_of(hub, struct station, hub);
}

static inline struct verbs_path *verbs_path_of(struct packet_path *path)
{
    return container_of(path, struct verbs_path, packets);
}

/* ---- station.c ---- */

/* Opens it on first use, and starts its client with these callbacks and itself as `arg`. */
int station_get(struct rdma *rdma, struct port *port, wu_cm_client client, struct station **out);

/* ---- queue.c ---- */

int queue_attach(struct verbs_path *path, const wu_lane *lane);
void queue_detach(struct verbs_path *path);
bool queue_inject(struct packet_path *base, const void *bytes, size_t size);
void queue_post(struct packet_path *base);
void queue_complete(struct station *station, const struct ibv_wc *completion);

/* A send's wr_id is odd. A receive's is its receive_buffer, and the manager's own is 0. */
static inline bool is_send_id(uint64_t wr_id)
{
    return wr_id & 1;
}

#endif
