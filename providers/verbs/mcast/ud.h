/* A group's datagrams over a verbs UD queue pair. */
#ifndef WIREUP_PROVIDERS_VERBS_MCAST_UD_H
#define WIREUP_PROVIDERS_VERBS_MCAST_UD_H

#include "mcast/transport.h"
#include "verbs/cm/membership.h"

/* A slot's datagram starts on a cache line, and a received one has its GRH just before that. */
enum { GRH_SIZE = 40, SLOT_LEAD = 64 };

/* A work queue and its buffers, which are used in turn. The counts only grow. */
struct ud_queue {
    struct ibv_cq *cq;
    uint8_t *memory;
    uint32_t depth;
    uint64_t posted, completed;
    bool armed; /* until its event has been read */
};

struct ud {
    struct mcast_endpoint endpoint;
    struct ibv_pd *pd;
    struct ibv_comp_channel *channel;
    struct ibv_qp *qp;
    struct ibv_mr *mr;
    struct membership *membership;
    uint8_t *memory;
    size_t memory_size, stride;
    struct ud_queue out, in;
    struct mcast_packet *arrived; /* for each slot of `in` */
    uint64_t taken;               /* of those, by the group */
    uint32_t shortages;           /* how often `in` has run out */
    int error;
    const char *failure;
};

/* Exported for the core, which finds it by name. */
extern const struct mcast_transport wu_medium;

static inline struct ud *ud_of(struct mcast_endpoint *endpoint)
{
    return container_of(endpoint, struct ud, endpoint);
}

int ud_open(const struct mcast_request *request, struct mcast_endpoint **endpoint);
void ud_close(struct mcast_endpoint *endpoint);

/* Posts every buffer that the group has finished with. */
void ud_replenish(struct ud *ud);

/* Waits a moment for the posted sends, which destroying the QP would drop. */
void ud_linger(struct ud *ud);

#endif
