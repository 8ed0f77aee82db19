/* A group's datagrams over a verbs UD queue pair. */
#ifndef WIREUP_PROVIDERS_VERBS_MCAST_UD_H
#define WIREUP_PROVIDERS_VERBS_MCAST_UD_H

#include "mcast/medium.h"
#include "verbs/cm/membership.h"

/* A slot's datagram starts on a cache line, and a received one has its GRH just before that. */
enum { GRH_SIZE = 40, SLOT_LEAD = 64 };

/* A work queue and its buffers, which are used in turn. The counts only grow. */
struct slots {
    struct ibv_cq *cq;
    uint8_t *memory;
    uint32_t depth;
    uint64_t posted, completed;
    bool armed; /* until its event has been read */
};

struct ud {
    struct medium medium;
    struct ibv_pd *pd;
    struct ibv_comp_channel *channel;
    struct ibv_qp *qp;
    struct ibv_mr *mr;
    struct membership *membership;
    uint8_t *memory;
    size_t memory_size, stride;
    struct slots out, in;
    struct packet *arrived; /* for each slot of `in` */
    uint64_t taken;         /* of those, by the group */
    uint32_t shortages;     /* how often `in` has run out */
    int error;
    const char *failure;
};

/* Exported for the core, which finds it by name. */
extern const struct medium_kind wu_medium;

static inline struct ud *ud_of(struct medium *medium)
{
    return container_of(medium, struct ud, medium);
}

int ud_open(const struct medium_request *request, struct medium **medium);
void ud_close(struct medium *medium);

/* Posts every buffer that the group has finished with. */
void ud_replenish(struct ud *ud);

/* Waits a moment for the posted sends, which destroying the QP would drop. */
void ud_linger(struct ud *ud);

#endif
