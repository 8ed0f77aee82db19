/* Makes the queues and the memory, within what the device takes. */
#include "perftest/link.h"

#include "perftest/connect.h"
#include "perftest/traffic.h"

#include "util/util.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>

enum { PAGE = 4096 };

static void *made(void *object, const char *what)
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

static enum ibv_qp_type qp_type(const struct plan *plan)
{
    return plan->connection == CONNECTION_UD ? IBV_QPT_UD : IBV_QPT_RC;
}

/* One more send than the depth, for a grant. */
static struct ibv_qp_cap capacities(const struct link *link)
{
    return (struct ibv_qp_cap){.max_send_wr = (uint32_t)link->plan->tx_depth + 1,
                               .max_recv_wr = link->receives ? (uint32_t)link->plan->rx_depth : 1,
                               .max_send_sge = 1,
                               .max_recv_sge = 1,
                               .max_inline_data = (uint32_t)link->inline_size};
}

static struct ibv_qp *create_qp(const struct link *link)
{
    struct ibv_qp_init_attr attr = {.send_cq = link->cq,
                                    .recv_cq = link->cq,
                                    .cap = capacities(link),
                                    .qp_type = qp_type(link->plan)};

    return ibv_create_qp(link->pd, &attr);
}

/* No attribute of a device says how much it takes inline. */
static void find_inline_size(struct link *link)
{
    const struct plan *plan = link->plan;
    long usual = !plan->latency || plan->verb == VERB_READ ? 0
                 : plan->verb == VERB_WRITE                ? 220
                 : plan->connection == CONNECTION_UD       ? 188
                                                           : 236;
    long wanted = plan->inline_size == UNSET ? usual : plan->inline_size;
    struct ibv_qp *qp;

    link->inline_size = wanted;
    while (!(qp = create_qp(link)) && link->inline_size)
        link->inline_size = (link->inline_size - 1) / 4 * 4;
    if (!qp && errno == EOPNOTSUPP)
        give_up(STATUS_CANNOT_RUN, "-c %s: %s has no such QPs", connection_names[plan->connection],
                ibv_get_device_name(link->pd->context->device));
    ibv_destroy_qp(made(qp, "a QP"));
    if (link->inline_size < plan->inline_size)
        give_up(STATUS_USAGE, "-I is %ld, but the device takes %ld", wanted, link->inline_size);
}

static void within(const char *what, long wanted, long most)
{
    if (wanted > most)
        give_up(STATUS_USAGE, "%s is %ld, but the device takes %ld", what, wanted, most);
}

static void refuse_what_the_port_ignores(const struct link *link)
{
    const struct plan *plan = link->plan;

    if (link_is_iwarp(link) &&
        (plan->qp_timeout != UNSET || (plan->mtu != UNSET && plan->mtu < link->mtu)))
        give_up(STATUS_USAGE, "on iWARP, TCP cuts the packets and repeats them: leave out %s",
                plan->qp_timeout != UNSET ? "-u" : "-m");
    if (plan->multicast && link->port.link_layer != IBV_LINK_LAYER_ETHERNET &&
        (plan->service_level > 0 || plan->traffic_class > 0))
        give_up(STATUS_USAGE, "on InfiniBand a group has its own service level and traffic class: "
                              "leave out -S, -T and --tclass");
}

void link_open(struct link *link, const struct plan *plan)
{
    bool is_client = plan_is_client(plan);
    bool answers = plan->both_ways || (plan->latency && plan->verb != VERB_READ);

    *link = (struct link){.plan = plan,
                          .gid_index = plan->gid_index,
                          .sends = is_client || answers,
                          .receives = plan->verb == VERB_SEND && (!is_client || answers)};
    connect_open(link);
    struct ibv_context *context = wu_cm_context(link->cm);
    if ((errno = ibv_query_device(context, &link->device)) ||
        (errno = ibv_query_port(context, wu_cm_port(link->cm), &link->port)))
        give_up(STATUS_CANNOT_RUN, "cannot query the device: %s", strerror(errno));
    link->mtu = 128L << link->port.active_mtu;
    refuse_what_the_port_ignores(link);
    if (plan->mtu != UNSET && plan->mtu < link->mtu)
        link->mtu = plan->mtu;
    long most_reads = (long)min_size((size_t)link->device.max_qp_init_rd_atom,
                                     min_size((size_t)link->device.max_qp_rd_atom, UINT8_MAX));
    link->reads = plan->reads == UNSET ? most_reads : plan->reads;
    long entries = plan->qps * (plan->tx_depth + 1 + (link->receives ? plan->rx_depth : 0));
    within("-o", link->reads, most_reads);
    within("-t", plan->tx_depth, link->device.max_qp_wr - 1);
    within("-r", link->receives ? plan->rx_depth : 0, link->device.max_qp_wr);
    within("-q times the depths, -t and -r,", entries, link->device.max_cqe);
    link->pd = made(ibv_alloc_pd(context), "a protection domain");
    link->cq = made(ibv_create_cq(context, (int)entries, NULL, NULL, 0), "the completion queue");
    link->lanes = allocate((size_t)plan->qps, sizeof *link->lanes);
    link->list = allocate((size_t)plan->post_list, sizeof *link->list);
    find_inline_size(link);
}

static void fit_size(struct link *link)
{
    const struct plan *plan = link->plan;

    link->largest = plan->size;
    if (plan->connection != CONNECTION_UD) {
        within("-s", plan->size, link->port.max_msg_sz ? link->port.max_msg_sz : plan->size);
    } else if (plan->size > link->mtu) {
        if (plan->size_given)
            give_up(STATUS_USAGE, "-s is %ld, but a datagram holds one MTU, which is %ld",
                    plan->size, link->mtu);
        link->largest = link->mtu;
    }
}

static void register_memory(struct link *link)
{
    const struct plan *plan = link->plan;
    size_t area = ((size_t)link->largest + GRH_BYTES + PAGE - 1) / PAGE * PAGE;
    size_t areas = plan->latency || plan->both_ways ? 2 : 1;
    unsigned access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
    char what[64];

    link->memory_size = areas * area + 2 * (size_t)plan->qps;
    snprintf(what, sizeof what, "%zu KiB of registered memory", link->memory_size >> 10);
    void *memory =
        mmap(NULL, link->memory_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    link->memory = link->in = made(memory == MAP_FAILED ? NULL : memory, what);
    link->out = link->in + (areas - 1) * area;
    link->grants_in = link->in + areas * area;
    link->grants_out = link->grants_in + plan->qps;
    link->mr = made(ibv_reg_mr(link->pd, link->memory, link->memory_size, access), what);
}

static struct ibv_srq *create_xrc_srq(const struct link *link)
{
    struct ibv_srq_init_attr_ex attr = {
        .attr = {.max_wr = capacities(link).max_recv_wr, .max_sge = 1},
        .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD |
                     IBV_SRQ_INIT_ATTR_CQ,
        .srq_type = IBV_SRQT_XRC,
        .pd = link->pd,
        .xrcd = wu_cm_xrcd(link->cm),
        .cq = link->cq};

    return made(ibv_create_srq_ex(link->pd->context, &attr), "an XRC SRQ");
}

void link_connect(struct link *link)
{
    fit_size(link);
    register_memory(link);
    for (long i = 0; link->plan->connection == CONNECTION_XRC && i < link->plan->qps; i++)
        link->lanes[i].xrc_srq = create_xrc_srq(link);
    if (link->plan->multicast) {
        link->lanes[0].qp = made(create_qp(link), "a QP");
        connect_to_groups(link);
    } else {
        connect_lanes(link, qp_type(link->plan), capacities(link));
    }
    fit_size(link); /* the path's MTU may be below both ports' */
    traffic_prepare(link);
}

void link_close(struct link *link)
{
    connect_close(link);
    if (link->plan->multicast)
        ibv_destroy_qp(link->lanes[0].qp);
    for (long i = 0; i < link->plan->qps; i++)
        if (link->lanes[i].xrc_srq)
            ibv_destroy_srq(link->lanes[i].xrc_srq);
    ibv_destroy_cq(link->cq);
    ibv_dereg_mr(link->mr);
    ibv_dealloc_pd(link->pd);
    munmap(link->memory, link->memory_size);
    free(link->lanes);
    free(link->list);
}
