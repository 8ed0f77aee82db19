/* This side's verbs objects, and their connection. */
#include "perftest/context.h"

#include "perftest/traffic.h"
#include "util/codec.h"
#include "util/text.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>

/* ---- Through the connection manager: the port, the QPs' connections and the groups ---- */

enum { SETTINGS_MAX = 5, LANES_IN_A_SET = 64, USUAL_QP_TIMEOUT = 14 };

/* A client of the manager has only so many lanes, so a large -q takes several. */
struct lane_set {
    struct perftest_context *ctx;
    wu_cm *cm;
    size_t first; /* of the context's lanes */
};

/* perftest takes port 1 of the first device, where the manager would choose. */
static const char *device_setting(const struct perftest_params *params)
{
    const char *chosen = or_empty(getenv("WIREUP_DEVICE")), *setting = NULL;
    long port = params->ib_port == UNSET ? 1 : params->ib_port;

    if (params->device)
        return keep_format("device=%s:%ld", params->device, port);
    if (*chosen && params->ib_port == UNSET)
        return NULL;
    if (*chosen)
        return keep_format("device=%.*s:%ld", (int)strcspn(chosen, ":"), chosen, port);
    struct ibv_device **devices = ibv_get_device_list(NULL);
    if (devices && devices[0])
        setting = keep_format("device=%s:%ld", ibv_get_device_name(devices[0]), port);
    if (devices)
        ibv_free_device_list(devices);
    return setting;
}

static wu_cm *open_manager(wu_job *job, const struct perftest_params *params, size_t number)
{
    const char *settings[SETTINGS_MAX + 1] = {device_setting(params)};
    const char **next = *settings ? settings + 1 : settings;
    wu_cm *cm;

    if (params->gid_index != UNSET)
        *next++ = keep_format("gid_index=%ld", params->gid_index);
    if (params->traffic_class != UNSET)
        *next++ = keep_format("traffic_class=%ld", params->traffic_class);
    if (params->service_level != UNSET)
        *next++ = keep_format("service_level=%ld", params->service_level);
    if (params->rdma_cm || params->connection == CONNECTION_XRC)
        *next = params->rdma_cm ? "cm=rdmacm" : "cm=xrc";
    int rc = wu_cm_open(job, keep_format("perftest %zu", number), settings, &cm);
    if (rc < 0)
        give_up(rc == -EINVAL ? STATUS_USAGE : STATUS_CANNOT_RUN, "%s", wu_error());
    if (params->connection == CONNECTION_XRC && !wu_cm_xrcd(cm))
        give_up(STATUS_CANNOT_RUN, "-c XRC: %s has no XRC. Use -c RC",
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

static size_t count_lane_sets(const struct perftest_context *ctx)
{
    return ((size_t)ctx->params->qps + LANES_IN_A_SET - 1) / LANES_IN_A_SET;
}

static enum ibv_qp_type qp_type(const struct perftest_params *params)
{
    return params->connection == CONNECTION_UD ? IBV_QPT_UD : IBV_QPT_RC;
}

/* One more send than the depth, for returning a credit. */
static struct ibv_qp_cap capacities(const struct perftest_context *ctx)
{
    return (struct ibv_qp_cap){.max_send_wr = (uint32_t)ctx->params->tx_depth + 1,
                               .max_recv_wr = ctx->receives ? (uint32_t)ctx->params->rx_depth : 1,
                               .max_send_sge = 1,
                               .max_recv_sge = 1,
                               .max_inline_data = (uint32_t)ctx->inline_size};
}

static int describe_lane(void *arg, int rank, unsigned lane, wu_lane_attr *attr)
{
    const struct lane_set *set = arg;
    const struct perftest_context *ctx = set->ctx;

    (void)rank;
    attr->pd = ctx->pd;
    attr->send_cq = attr->recv_cq = ctx->cq;
    attr->xrc_srq = ctx->lanes[set->first + lane].xrc_srq;
    attr->cap = capacities(ctx);
    attr->type = qp_type(ctx->params);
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
    const struct perftest_context *ctx = ((struct lane_set *)arg)->ctx;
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
    struct perftest_context *ctx = ((struct lane_set *)arg)->ctx;
    struct reader reader = reader_on(hello, size);

    (void)rank;
    ctx->remote.in = get_number(&reader, 8);
    ctx->remote.credits_in = get_number(&reader, 8);
    ctx->remote.rkey = (uint32_t)get_number(&reader, 4);
    ctx->remote.rx_depth = (uint32_t)get_number(&reader, 4);
}

static void disconnected(void *arg, int rank, int error, const char *why)
{
    struct perftest_context *ctx = ((struct lane_set *)arg)->ctx;

    (void)rank, (void)error;
    ctx->lost = keep_format("the RDMA connection has ended: %s", why);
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

static void connect_lane_set(struct lane_set *set)
{
    struct perftest_context *ctx = set->ctx;
    unsigned count = (unsigned)min_size(LANES_IN_A_SET, (size_t)ctx->params->qps - set->first);
    wu_cm_client client = {sizeof client, set,       count,        describe_lane,
                           prepare,       connected, disconnected, NULL};
    wu_request *request;

    if (wu_cm_start(set->cm, &client) < 0 ||
        wu_cm_connect(set->cm, remotes[0].rank, &request) < 0 ||
        wu_wait(&request, NULL, WU_FOREVER) < 0)
        give_up(STATUS_CANNOT_RUN, "%s", wu_error());
    traffic_check_qps(ctx);
    for (unsigned i = 0; i < count; i++) {
        const wu_lane *given = wu_cm_lane(set->cm, remotes[0].rank, i);
        ctx->lanes[set->first + i].qp = given->qp;
        address_lane(ctx, &ctx->lanes[set->first + i], given);
    }
}

/* Gives each lane a QP that is connected to the other side's. */
static void connect_lanes(struct perftest_context *ctx)
{
    remotes_barrier(ctx->params);
    for (size_t i = 0; i < count_lane_sets(ctx); i++)
        connect_lane_set(&ctx->lane_sets[i]);
    const char *method = wu_cm_info(ctx->cm, remotes[0].rank, "method");
    const char *gid_index = wu_cm_info(ctx->cm, remotes[0].rank, "gid_index");
    ctx->by_rdma_cm = method && strcmp(method, "rdmacm") == 0;
    if (gid_index)
        text_to_int(gid_index, 0, UINT8_MAX, &ctx->gid_index);
}

/* Joins the first lane's QP, which the caller has made, to the multicast groups. */
static void connect_to_groups(struct perftest_context *ctx)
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

/* ---- The queues and the memory, within what the device takes ---- */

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

static struct ibv_qp *create_qp(const struct perftest_context *ctx)
{
    struct ibv_qp_init_attr attr = {.send_cq = ctx->cq,
                                    .recv_cq = ctx->cq,
                                    .cap = capacities(ctx),
                                    .qp_type = qp_type(ctx->params)};

    return ibv_create_qp(ctx->pd, &attr);
}

static void require_at_most(const char *what, long wanted, long most)
{
    if (wanted > most)
        give_up(STATUS_USAGE, "%s is %ld, but the device takes %ld: lower it", what, wanted, most);
}

/* No attribute of a device says how much it takes inline. */
static void find_inline_size(struct perftest_context *ctx)
{
    const struct perftest_params *params = ctx->params;
    long usual = !params->latency || params->verb == VERB_READ ? 0
                 : params->verb == VERB_WRITE                  ? 220
                 : params->connection == CONNECTION_UD         ? 188
                                                               : 236;
    struct ibv_qp *qp;

    ctx->inline_size = params->inline_size == UNSET ? usual : params->inline_size;
    while (!(qp = create_qp(ctx)) && ctx->inline_size)
        ctx->inline_size = (ctx->inline_size - 1) / 4 * 4;
    if (!qp && errno == EOPNOTSUPP)
        give_up(STATUS_CANNOT_RUN, "-c %s: %s has no such QPs. Use -c RC",
                connection_names[params->connection],
                ibv_get_device_name(ctx->pd->context->device));
    ibv_destroy_qp(require_made(qp, "a QP"));
    require_at_most("-I", params->inline_size, ctx->inline_size);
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
    ctx->lane_sets = allocate(count_lane_sets(ctx), sizeof *ctx->lane_sets);
    for (size_t i = 0; i < count_lane_sets(ctx); i++)
        ctx->lane_sets[i] = (struct lane_set){
            .ctx = ctx, .cm = open_manager(remotes[0].job, params, i), .first = i * LANES_IN_A_SET};
    ctx->cm = ctx->lane_sets[0].cm;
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
            give_up(STATUS_USAGE, "-s is %ld, but a datagram holds one MTU, which is %ld: lower -s",
                    params->size, ctx->mtu);
        ctx->largest = ctx->mtu;
    }
}

static void register_memory(struct perftest_context *ctx)
{
    const struct perftest_params *params = ctx->params;
    size_t area = round_up((size_t)ctx->largest + GRH_BYTES, PAGE);
    size_t areas = params->latency || params->both_ways ? 2 : 1;
    unsigned access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;

    ctx->memory_size = areas * area + 2 * (size_t)params->qps;
    const char *what = keep_format("%zu KiB of registered memory", ctx->memory_size >> 10);
    void *memory =
        mmap(NULL, ctx->memory_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ctx->in = require_made(memory == MAP_FAILED ? NULL : memory, what);
    ctx->out = ctx->in + (areas - 1) * area;
    ctx->credits_in = ctx->in + areas * area;
    ctx->credits_out = ctx->credits_in + params->qps;
    ctx->mr = require_made(ibv_reg_mr(ctx->pd, ctx->in, ctx->memory_size, access), what);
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
        connect_lanes(ctx);
    }
    fit_size(ctx); /* the path's MTU may be below both ports' */
    traffic_prepare(ctx);
}

void context_close(struct perftest_context *ctx)
{
    for (size_t i = 0; i < count_lane_sets(ctx); i++)
        wu_cm_close(ctx->lane_sets[i].cm);
    free(ctx->lane_sets);
    if (ctx->params->multicast)
        ibv_destroy_qp(ctx->lanes[0].qp);
    for (long i = 0; i < ctx->params->qps; i++)
        if (ctx->lanes[i].xrc_srq)
            ibv_destroy_srq(ctx->lanes[i].xrc_srq);
    ibv_destroy_cq(ctx->cq);
    ibv_dereg_mr(ctx->mr);
    ibv_dealloc_pd(ctx->pd);
    munmap(ctx->in, ctx->memory_size);
    free(ctx->lanes);
    free(ctx->list);
}
