/* Makes the queues and the memory, within what the device takes. */
#include "perftest/context.h"

#include "perftest/connect.h"
#include "perftest/traffic.h"

#include "util/util.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>

enum { PAGE = 4096 };

static void *require_made(void *object, const char *what)
{
    int error = errno;
    struct rlimit limit;

    if (object)
        return object;
    if (error == ENOMEM && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 &&
        limit.rlim_cur != RLIM_INFINITY)
        give_up(STATUS_CANNOT_RUN,
                "cannot make %s: %s. Locked memory is limited to %llu KiB: raise "
                "ulimit -l, or lower -s or -q",
                what, strerror(error), (unsigned long long)limit.rlim_cur >> 10);
    give_up(STATUS_CANNOT_RUN, "cannot make %s: %s", what, strerror(error));
}

static enum ibv_qp_type qp_type(const struct perftest_params *params)
{
    return params->connection == CONNECTION_UD ? IBV_QPT_UD : IBV_QPT_RC;
}

/* One more send than the depth, for a grant. */
static struct ibv_qp_cap capacities(const struct perftest_context *ctx)
{
    return (struct ibv_qp_cap){.max_send_wr = (uint32_t)ctx->params->tx_depth + 1,
                               .max_recv_wr = ctx->receives ? (uint32_t)ctx->params->rx_depth : 1,
                               .max_send_sge = 1,
                               .max_recv_sge = 1,
                               .max_inline_data = (uint32_t)ctx->inline_size};
}

static struct ibv_qp *create_qp(const struct perftest_context *ctx)
{
    struct ibv_qp_init_attr attr = {.send_cq = ctx->cq,
                                    .recv_cq = ctx->cq,
                                    .cap = capacities(ctx),
                                    .qp_type = qp_type(ctx->params)};

    return ibv_create_qp(ctx->pd, &attr);
}

/* No attribute of a device says how much it takes inline. */
static void find_inline_size(struct perftest_context *ctx)
{
    const struct perftest_params *params = ctx->params;
    long usual = !params->latency || params->verb == VERB_READ ? 0
                 : params->verb == VERB_WRITE                  ? 220
                 : params->connection == CONNECTION_UD         ? 188
                                                               : 236;
    long wanted = params->inline_size == UNSET ? usual : params->inline_size;
    struct ibv_qp *qp;

    ctx->inline_size = wanted;
    while (!(qp = create_qp(ctx)) && ctx->inline_size)
        ctx->inline_size = (ctx->inline_size - 1) / 4 * 4;
    if (!qp && errno == EOPNOTSUPP)
        give_up(STATUS_CANNOT_RUN, "-c %s: %s has no such QPs",
                connection_names[params->connection],
                ibv_get_device_name(ctx->pd->context->device));
    ibv_destroy_qp(require_made(qp, "a QP"));
    if (ctx->inline_size < params->inline_size)
        give_up(STATUS_USAGE, "-I is %ld, but the device takes %ld", wanted, ctx->inline_size);
}

static void require_at_most(const char *what, long wanted, long most)
{
    if (wanted > most)
        give_up(STATUS_USAGE, "%s is %ld, but the device takes %ld", what, wanted, most);
}

static void refuse_what_the_port_ignores(const struct perftest_context *ctx)
{
    const struct perftest_params *params = ctx->params;

    if (context_is_iwarp(ctx) &&
        (params->qp_timeout != UNSET || (params->mtu != UNSET && params->mtu < ctx->mtu)))
        give_up(STATUS_USAGE, "on iWARP, TCP cuts the packets and repeats them: leave out %s",
                params->qp_timeout != UNSET ? "-u" : "-m");
    if (params->multicast && ctx->port.link_layer != IBV_LINK_LAYER_ETHERNET &&
        (params->service_level > 0 || params->traffic_class > 0))
        give_up(STATUS_USAGE, "on InfiniBand a group has its own service level and traffic class: "
                              "leave out -S, -T and --tclass");
}

void context_open(struct perftest_context *ctx, const struct perftest_params *params)
{
    bool is_client = runs_as_client(params);
    bool answers = params->both_ways || (params->latency && params->verb != VERB_READ);

    *ctx =
        (struct perftest_context){.params = params,
                                  .gid_index = params->gid_index,
                                  .sends = is_client || answers,
                                  .receives = params->verb == VERB_SEND && (!is_client || answers)};
    connect_open(ctx);
    struct ibv_context *context = wu_cm_context(ctx->cm);
    if ((errno = ibv_query_device(context, &ctx->device)) ||
        (errno = ibv_query_port(context, wu_cm_port(ctx->cm), &ctx->port)))
        give_up(STATUS_CANNOT_RUN, "cannot query the device: %s", strerror(errno));
    ctx->mtu = 128L << ctx->port.active_mtu;
    refuse_what_the_port_ignores(ctx);
    if (params->mtu != UNSET && params->mtu < ctx->mtu)
        ctx->mtu = params->mtu;
    long most_reads = (long)min_size((size_t)ctx->device.max_qp_init_rd_atom,
                                     min_size((size_t)ctx->device.max_qp_rd_atom, UINT8_MAX));
    ctx->reads = params->reads == UNSET ? most_reads : params->reads;
    long entries = params->qps * (params->tx_depth + 1 + (ctx->receives ? params->rx_depth : 0));
    require_at_most("-o", ctx->reads, most_reads);
    require_at_most("-t", params->tx_depth, ctx->device.max_qp_wr - 1);
    require_at_most("-r", ctx->receives ? params->rx_depth : 0, ctx->device.max_qp_wr);
    require_at_most("-q times the depths, -t and -r,", entries, ctx->device.max_cqe);
    ctx->pd = require_made(ibv_alloc_pd(context), "a protection domain");
    ctx->cq =
        require_made(ibv_create_cq(context, (int)entries, NULL, NULL, 0), "the completion queue");
    ctx->lanes = allocate((size_t)params->qps, sizeof *ctx->lanes);
    ctx->list = allocate((size_t)params->post_list, sizeof *ctx->list);
    find_inline_size(ctx);
}

static void fit_size(struct perftest_context *ctx)
{
    const struct perftest_params *params = ctx->params;

    ctx->largest = params->size;
    if (params->connection != CONNECTION_UD) {
        require_at_most("-s", params->size,
                        ctx->port.max_msg_sz ? ctx->port.max_msg_sz : params->size);
    } else if (params->size > ctx->mtu) {
        if (params->size_given)
            give_up(STATUS_USAGE, "-s is %ld, but a datagram holds one MTU, which is %ld",
                    params->size, ctx->mtu);
        ctx->largest = ctx->mtu;
    }
}

static void register_memory(struct perftest_context *ctx)
{
    const struct perftest_params *params = ctx->params;
    size_t area = ((size_t)ctx->largest + GRH_BYTES + PAGE - 1) / PAGE * PAGE;
    size_t areas = params->latency || params->both_ways ? 2 : 1;
    unsigned access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
    char what[64];

    ctx->memory_size = areas * area + 2 * (size_t)params->qps;
    snprintf(what, sizeof what, "%zu KiB of registered memory", ctx->memory_size >> 10);
    void *memory =
        mmap(NULL, ctx->memory_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ctx->memory = ctx->in = require_made(memory == MAP_FAILED ? NULL : memory, what);
    ctx->out = ctx->in + (areas - 1) * area;
    ctx->credits_in = ctx->in + areas * area;
    ctx->credits_out = ctx->credits_in + params->qps;
    ctx->mr = require_made(ibv_reg_mr(ctx->pd, ctx->memory, ctx->memory_size, access), what);
}

static struct ibv_srq *create_xrc_srq(const struct perftest_context *ctx)
{
    struct ibv_srq_init_attr_ex attr = {
        .attr = {.max_wr = capacities(ctx).max_recv_wr, .max_sge = 1},
        .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD |
                     IBV_SRQ_INIT_ATTR_CQ,
        .srq_type = IBV_SRQT_XRC,
        .pd = ctx->pd,
        .xrcd = wu_cm_xrcd(ctx->cm),
        .cq = ctx->cq};

    return require_made(ibv_create_srq_ex(ctx->pd->context, &attr), "an XRC SRQ");
}

void context_connect(struct perftest_context *ctx)
{
    fit_size(ctx);
    register_memory(ctx);
    for (long i = 0; ctx->params->connection == CONNECTION_XRC && i < ctx->params->qps; i++)
        ctx->lanes[i].xrc_srq = create_xrc_srq(ctx);
    if (ctx->params->multicast) {
        ctx->lanes[0].qp = require_made(create_qp(ctx), "a QP");
        connect_to_groups(ctx);
    } else {
        connect_lanes(ctx, qp_type(ctx->params), capacities(ctx));
    }
    fit_size(ctx); /* the path's MTU may be below both ports' */
    traffic_prepare(ctx);
}

void context_close(struct perftest_context *ctx)
{
    connect_close(ctx);
    if (ctx->params->multicast)
        ibv_destroy_qp(ctx->lanes[0].qp);
    for (long i = 0; i < ctx->params->qps; i++)
        if (ctx->lanes[i].xrc_srq)
            ibv_destroy_srq(ctx->lanes[i].xrc_srq);
    ibv_destroy_cq(ctx->cq);
    ibv_dereg_mr(ctx->mr);
    ibv_dealloc_pd(ctx->pd);
    munmap(ctx->memory, ctx->memory_size);
    free(ctx->lanes);
    free(ctx->list);
}
