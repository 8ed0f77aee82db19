/* The client of the connection manager: opens the port, and connects the QPs or joins a group. */
#include "perftest/connect.h"

#include "perftest/traffic.h"

#include "util/codec.h"
#include "util/text.h"

#include <stdio.h>
#include <stdlib.h>

enum { SETTINGS_MAX = 5, GROUP_LANES = 64, USUAL_QP_TIMEOUT = 14 };

/* A client of the manager has only so many lanes, so a large -q takes several. */
struct lane_group {
    struct perftest_context *ctx;
    wu_cm *cm;
    size_t first; /* of the link's lanes */
    enum ibv_qp_type type;
    struct ibv_qp_cap cap;
};

/* perftest takes port 1 of the first device, where the manager would choose. */
static char *device_setting(const struct perftest_params *params)
{
    const char *chosen = getenv("WIREUP_DEVICE");
    long port = params->ib_port == UNSET ? 1 : params->ib_port;

    if (params->device)
        return new_text("device=%s:%ld", params->device, port);
    if (chosen && *chosen && params->ib_port == UNSET)
        return NULL;
    if (chosen && *chosen)
        return new_text("device=%.*s:%ld", (int)strcspn(chosen, ":"), chosen, port);
    struct ibv_device **devices = ibv_get_device_list(NULL);
    char *setting = NULL;
    if (devices && devices[0])
        setting = new_text("device=%s:%ld", ibv_get_device_name(devices[0]), port);
    if (devices)
        ibv_free_device_list(devices);
    return setting;
}

static wu_cm *open_manager(wu_job *job, const struct perftest_params *params, long number)
{
    char **settings = allocate(SETTINGS_MAX + 1, sizeof *settings), **next = settings;
    wu_cm *cm;

    if ((*next = device_setting(params)))
        next++;
    if (params->gid_index != UNSET)
        *next++ = new_text("gid_index=%ld", params->gid_index);
    if (params->traffic_class != UNSET)
        *next++ = new_text("traffic_class=%ld", params->traffic_class);
    if (params->service_level != UNSET)
        *next++ = new_text("service_level=%ld", params->service_level);
    if (params->rdma_cm || params->connection == CONNECTION_XRC)
        *next = new_text("cm=%s", params->rdma_cm ? "rdmacm" : "xrc");
    char *name = new_text("perftest %ld", number);
    int rc = wu_cm_open(job, name, (const char *const *)settings, &cm);
    free(name);
    free_words(settings);
    if (rc < 0)
        give_up(rc == -EINVAL ? STATUS_USAGE : STATUS_CANNOT_RUN, "%s", wu_error());
    if (params->connection == CONNECTION_XRC && !wu_cm_xrcd(cm))
        give_up(STATUS_CANNOT_RUN, "-c XRC: %s has no XRC",
                ibv_get_device_name(wu_cm_context(cm)->device));
    return cm;
}

void context_check_port(const struct perftest_params *params)
{
    const char *alone[] = {"boot=single", "rank=0", "size=1", "min_size=1", "transports=tcp", NULL};
    wu_job *job;

    if (wu_join(alone, &job) < 0)
        give_up(STATUS_USAGE, "%s", wu_error());
    wu_cm_close(open_manager(job, params, 0));
    wu_leave(job);
}

static size_t count_lane_groups(const struct perftest_context *ctx)
{
    return ((size_t)ctx->params->qps + GROUP_LANES - 1) / GROUP_LANES;
}

void connect_open(struct perftest_context *ctx)
{
    ctx->lane_groups = allocate(count_lane_groups(ctx), sizeof *ctx->lane_groups);
    for (size_t i = 0; i < count_lane_groups(ctx); i++)
        ctx->lane_groups[i] =
            (struct lane_group){.ctx = ctx,
                                .cm = open_manager(remotes[0].job, ctx->params, (long)i),
                                .first = i * GROUP_LANES};
    ctx->cm = ctx->lane_groups[0].cm;
}

void connect_close(struct perftest_context *ctx)
{
    for (size_t i = 0; i < count_lane_groups(ctx); i++)
        wu_cm_close(ctx->lane_groups[i].cm);
    free(ctx->lane_groups);
}

static int describe(void *arg, int rank, unsigned lane, wu_lane_attr *attr)
{
    const struct lane_group *group = arg;
    const struct perftest_context *ctx = group->ctx;

    (void)rank;
    attr->pd = ctx->pd;
    attr->send_cq = attr->recv_cq = ctx->cq;
    attr->xrc_srq = ctx->lanes[group->first + lane].xrc_srq;
    attr->cap = group->cap;
    attr->type = group->type;
    attr->access = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
    if (!context_is_iwarp(ctx))
        attr->timeout = (uint8_t)(ctx->params->qp_timeout == UNSET ? USUAL_QP_TIMEOUT
                                                                   : ctx->params->qp_timeout);
    attr->rd_atomic = (uint8_t)ctx->reads;
    while (ctx->params->mtu != UNSET && 128L << attr->mtu > ctx->params->mtu)
        attr->mtu--;
    return 0;
}

static int prepare(void *arg, int rank, void *hello)
{
    const struct perftest_context *ctx = ((struct lane_group *)arg)->ctx;
    struct writer writer = writer_on(hello, WU_HELLO_MAX);

    (void)rank;
    put_number(&writer, (uintptr_t)ctx->in, 8);
    put_number(&writer, (uintptr_t)ctx->credits_in, 8);
    put_number(&writer, ctx->mr->rkey, 4);
    put_number(&writer, (uint64_t)ctx->params->rx_depth, 4);
    return (int)writer.size;
}

static void connected(void *arg, int rank, const void *hello, size_t size)
{
    struct perftest_context *ctx = ((struct lane_group *)arg)->ctx;
    struct reader reader = reader_on(hello, size);

    (void)rank;
    ctx->remote.in = get_number(&reader, 8);
    ctx->remote.credits_in = get_number(&reader, 8);
    ctx->remote.rkey = (uint32_t)get_number(&reader, 4);
    ctx->remote.rx_depth = (uint32_t)get_number(&reader, 4);
}

static void disconnected(void *arg, int rank, int error, const char *why)
{
    struct perftest_context *ctx = ((struct lane_group *)arg)->ctx;

    (void)rank, (void)error;
    snprintf(ctx->lost, sizeof ctx->lost, "the RDMA connection has ended: %s", why);
}

static void address_lane(struct perftest_context *ctx, struct perftest_lane *lane,
                         const wu_lane *given)
{
    if (128L << given->mtu < ctx->mtu)
        ctx->mtu = 128L << given->mtu;
    lane->address.qp_type.xrc.remote_srqn = given->remote_srq;
    if (ctx->params->connection == CONNECTION_UD) {
        lane->address.wr.ud.ah = given->ah;
        lane->address.wr.ud.remote_qpn = given->remote_qpn;
        lane->address.wr.ud.remote_qkey = given->remote_qkey;
    } else {
        lane->address.wr.rdma.remote_addr = ctx->remote.in;
        lane->address.wr.rdma.rkey = ctx->remote.rkey;
    }
}

static void connect_lane_group(struct lane_group *group)
{
    struct perftest_context *ctx = group->ctx;
    unsigned count = (unsigned)min_size(GROUP_LANES, (size_t)ctx->params->qps - group->first);
    wu_cm_client client = {sizeof client, group,     count,        describe,
                           prepare,       connected, disconnected, NULL};
    wu_request *request;

    if (wu_cm_start(group->cm, &client) < 0 ||
        wu_cm_connect(group->cm, remotes[0].rank, &request) < 0 ||
        wu_wait(&request, NULL, WU_FOREVER) < 0)
        give_up(STATUS_CANNOT_RUN, "%s", wu_error());
    traffic_check(ctx);
    for (unsigned i = 0; i < count; i++) {
        const wu_lane *given = wu_cm_lane(group->cm, remotes[0].rank, i);
        ctx->lanes[group->first + i].qp = given->qp;
        address_lane(ctx, &ctx->lanes[group->first + i], given);
    }
}

void connect_lanes(struct perftest_context *ctx, enum ibv_qp_type type, struct ibv_qp_cap cap)
{
    remotes_barrier(ctx->params);
    for (size_t i = 0; i < count_lane_groups(ctx); i++) {
        ctx->lane_groups[i].type = type;
        ctx->lane_groups[i].cap = cap;
        connect_lane_group(&ctx->lane_groups[i]);
    }
    const char *method = wu_cm_info(ctx->cm, remotes[0].rank, "method");
    const char *gid_index = wu_cm_info(ctx->cm, remotes[0].rank, "gid_index");
    ctx->by_rdma_cm = method && strcmp(method, "rdmacm") == 0;
    if (gid_index)
        text_to_int(gid_index, 0, UINT8_MAX, &ctx->gid_index);
}

void connect_to_groups(struct perftest_context *ctx)
{
    const struct perftest_params *params = ctx->params;
    bool is_client = runs_as_client(params);
    struct ibv_qp *qp = ctx->lanes[0].qp;
    const wu_lane *given;

    if (ctx->receives && wu_cm_join(ctx->cm, params->groups[is_client], qp, 0, &given) < 0)
        give_up(STATUS_CANNOT_RUN, "%s", wu_error());
    if (ctx->sends && wu_cm_join(ctx->cm, params->groups[!is_client], qp, WU_SEND_ONLY, &given) < 0)
        give_up(STATUS_CANNOT_RUN, "%s", wu_error());
    if (ctx->sends)
        address_lane(ctx, &ctx->lanes[0], given);
}
