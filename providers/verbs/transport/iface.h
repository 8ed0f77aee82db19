/* The verbs transport's interface on one port: a PD, a CQ and receive buffers that all its paths
 * share. */
#ifndef WIREUP_PROVIDERS_VERBS_TRANSPORT_IFACE_H
#define WIREUP_PROVIDERS_VERBS_TRANSPORT_IFACE_H

#include "transport/network.h"
#include "transport/rdma/rdma.h"
#include "util/handles.h"
#include "verbs/transport/port_history.h"

enum {
    REPOST_BATCH = SPARE_RECEIVES / 2,
    /* On a QP's own receive queue. A packet can be acknowledged before its buffer is back. */
    QP_RECEIVES = RX_CREDIT_PACKETS + 1,
};

struct receive_buffer {
    uint8_t *bytes;
    struct ibv_recv_wr request; /* kept filled in */
    struct ibv_sge piece;
    /* Without an SRQ. */
    struct verbs_path *path;     /* whose QP has it */
    struct receive_buffer *next; /* in that path's `receives`, or in the interface's `unused` */
};

struct verbs_iface {
    struct rdma_iface rdma;
    struct list link; /* in the transport's list */
    const struct verbs_port *port;
    struct verbs_adapter *adapter;
    struct ibv_pd *pd;
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    struct ibv_srq *srq; /* NULL on a device that has none */
    struct watch watch;
    struct device_listener listener;
    bool is_xrc, is_soft, armed, opened;
    bool has_failed; /* its CQ or SRQ has, so it takes no more paths */
    bool has_held;   /* `held` has left the CQ, and is the next completion to be handled */
    struct ibv_wc held;
    uint32_t send_depth;
    size_t registered; /* bytes */
    int lent;          /* registrations of the program's memory */
    struct receive_slab *slabs;
    struct ibv_recv_wr *spent; /* a list, to be posted to the SRQ again */
    int spent_count;
    struct receive_buffer *unused;
    struct handles queues;
    struct list closing; /* send queues whose QPs await their last-WQE events */
};

/* The sending half of a QP. Under XRC several paths share one. */
struct verbs_send_queue {
    struct ibv_qp *qp;
    uint32_t handle;
    uint32_t depth, signal_every;
    uint32_t posted, retired, signalled; /* counts of work requests */
    struct list ops;                     /* posted, oldest first */
    int users;

    /* For closing.c. */
    struct verbs_iface *iface;
    struct list in_closing;
    struct timer timer;
    bool saw_last_wqe;
};

struct verbs_path {
    struct rdma_path rdma;
    struct verbs_transport *transport;
    const struct wu_cm *cm;          /* the transport's */
    struct verbs_iface *iface;       /* once the manager has chosen the port */
    struct verbs_send_queue *queue;  /* while the manager has the lane */
    struct receive_buffer *receives; /* without an SRQ: those of its QP */
    uint32_t remote_srq;
    struct ibv_send_wr inline_send; /* kept filled in, for queue_inject */
    struct ibv_sge inline_piece;
    struct ibv_send_wr *refused;
    int tries; /* how many earlier paths to that rank have failed */
    struct port_try try;
    enum ibv_mtu smaller_mtu; /* to try if only the short read of its trial passes */
    bool needs_new_qp, is_confirmed;
    struct bulk_params bulk;
    const char *method;
};

struct verbs_mr {
    struct mem_reg reg;
    struct ibv_mr *mr;
    struct verbs_iface *iface;
    bool is_lent;
};

static inline struct verbs_iface *verbs_iface_of(struct rdma_iface *rdma)
{
    return container_of(rdma, struct verbs_iface, rdma);
}

static inline struct verbs_path *verbs_path_of(struct rdma_path *path)
{
    return container_of(path, struct verbs_path, rdma);
}

/* ---- iface.c ---- */

int verbs_iface_open(struct verbs_devices *devices, const struct verbs_port *port,
                     struct verbs_iface **out);
void verbs_iface_close(struct verbs_iface *iface);

/* As `take` of struct transport. */
uint64_t verbs_take(struct path *base, int64_t tag, void *buffer, size_t capacity);

/* Takes all the completions that have gathered. */
void verbs_iface_drain(struct verbs_iface *iface);

/* ---- memory.c. NULL comes with an error text. ---- */

/* How many bytes this process may lock, or SIZE_MAX. */
size_t locked_memory_limit(void);

struct mem_reg *memory_register(struct verbs_iface *iface, void *memory, size_t size,
                                unsigned access);

/* As `register_memory` of struct rdma_iface_ops. */
struct mem_reg *memory_register_for(struct rdma_iface *rdma, void *memory, size_t size,
                                    unsigned rights);

/* For `any_memory` of struct rdma_iface. NULL, with no text, if the device cannot do that. */
struct mem_reg *memory_register_all(struct verbs_iface *iface);

/* ---- receives.c ---- */

int receives_add(struct rdma_iface *rdma, int count);
void receives_free(struct verbs_iface *iface);

/* Posts the `spent` ones to the SRQ. */
void receives_repost(struct verbs_iface *iface);

static inline void receives_repost_later(struct verbs_iface *iface, struct receive_buffer *buffer)
{
    buffer->request.next = iface->spent;
    iface->spent = &buffer->request;
    if (++iface->spent_count == REPOST_BATCH)
        receives_repost(iface);
}

/* Without an SRQ: fills the queue of a path that has a QP and a credit; posts one buffer to it
 * again; and takes its buffers back once no completion can name them. */
void receives_fill(struct rdma_path *base);
void receives_repost_to_qp(struct receive_buffer *buffer);
void receives_reclaim(struct verbs_path *path);

/* ---- closing.c ---- */

/* Takes over the queue, which its last path has left, and has its halted QP destroyed. */
void closing_begin(struct verbs_path *path, struct verbs_send_queue *queue);
void closing_on_last_wqe(struct verbs_iface *iface, const struct ibv_qp *qp);
void closing_finish_all(struct verbs_iface *iface);

/* ---- ports.c ---- */

/* As `list_networks` of struct transport, for a pair whose first path is on `first`. */
int ports_as_networks(struct wu_cm *cm, const struct verbs_port *first,
                      struct network networks[PATHS_MAX], int *first_network);

/* As `pick_ports` of struct wu_cm. */
void ports_pick(struct verbs_path *path, struct list *history, struct port_choice *choice);

/* Before the first trial of a path whose lane has this MTU. */
void ports_prepare_trial(struct verbs_path *path, enum ibv_mtu mtu);

/* ---- send_queue.c ---- */

int queue_attach(struct verbs_path *path, const wu_lane *lane);
void queue_detach(struct verbs_path *path);
bool queue_inject(struct rdma_path *base, const void *bytes, size_t size);
void queue_post(struct rdma_path *base);
void queue_complete(struct verbs_iface *iface, const struct ibv_wc *completion);

/* As queue_complete, if it only frees room in this path's queue, and so runs no callback. */
bool queue_complete_quietly(struct verbs_path *path, const struct ibv_wc *completion);

/* A send's wr_id is odd. A receive's is its receive_buffer, and the manager's own is 0. */
static inline bool is_send_id(uint64_t wr_id)
{
    return wr_id & 1;
}

#endif
