/* This side's verbs objects, connected by the connection manager or joined to a multicast group. A
 * call that fails exits, through give_up. */
#ifndef WIREUP_TOOLS_PERFTEST_CONTEXT_H
#define WIREUP_TOOLS_PERFTEST_CONTEXT_H

#include "perftest/remotes.h"

#include <wireup/verbs.h>

enum { GRH_BYTES = 40 };

/* One QP. Its counts run on from pass to pass. */
struct perftest_lane {
    struct ibv_qp *qp;
    struct ibv_srq *xrc_srq;
    struct ibv_send_wr address; /* only the fields that name the other side */
    uint64_t posted, completed, unsignalled;
    uint64_t allowed; /* how far `posted` may go before the other side posts more receives */
    uint64_t received;
    uint8_t credits_seen;
    bool credit_in_flight; /* a write that returns credits has not completed */
};

struct perftest_context {
    const struct perftest_params *params;
    struct lane_set *lane_sets; /* one client of the manager for each */
    wu_cm *cm;                  /* the first set's; all share a device context */
    struct ibv_device_attr device;
    struct ibv_port_attr port;
    struct ibv_pd *pd;
    struct ibv_cq *cq;
    struct ibv_mr *mr;
    struct perftest_lane *lanes;
    long mtu, inline_size, gid_index;
    long reads, largest; /* the most RDMA reads in flight, and the largest message */
    bool by_rdma_cm;
    bool sends, receives; /* whether this side posts work, and receives */

    /* One registered block, from `in` on: what arrives, what leaves, and each lane's two credit
     * counters. */
    uint8_t *in, *out, *credits_in, *credits_out;
    size_t memory_size;
    struct {
        uint64_t in, credits_in;
        uint32_t rkey, rx_depth;
    } remote;
    const char *lost; /* why the manager took the QPs away; or NULL */

    /* For traffic.c. */
    struct ibv_send_wr *list; /* as many as -l posts in one call */
    struct ibv_sge sge;
    uint64_t probes_heard;
    unsigned empty_polls;
    double next_check;
};

/* Finds a wrong device, port or GID before anyone waits for us. */
void context_check_port(const struct perftest_params *params);

/* Leaves `mtu` at this port's, for the caller to lower before context_connect. */
void context_open(struct perftest_context *ctx, const struct perftest_params *params);
void context_connect(struct perftest_context *ctx);
void context_close(struct perftest_context *ctx);

static inline bool context_is_iwarp(const struct perftest_context *ctx)
{
    return wu_cm_context(ctx->cm)->device->transport_type == IBV_TRANSPORT_IWARP;
}

#endif
