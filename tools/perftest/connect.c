/* The client of the connection manager: opens the port, and connects the QPs or joins a group. */
#include "perftest/connect.h"

#include "perftest/traffic.h"

#include "util/codec.h"
#include "util/text.h"

#include <stdio.h>
#include <stdlib.h>

enum { SETTINGS_MAX = 5, BUNDLE_LANES = 64, USUAL_QP_TIMEOUT = 14 };

/* A client of the manager has only so many lanes, so a large -q takes several. */
struct bundle {
    struct link *link;
    wu_cm *cm;
    size_t first; /* of the link's lanes */
    enum ibv_qp_type type;
    struct ibv_qp_cap cap;
};

/* perftest takes port 1 of the first device, where the manager would choose. */
static char *device_setting(const struct plan *plan)
{
    const char *chosen = getenv("WIREUP_DEVICE");
    long port = plan->ib_port == UNSET ? 1 : plan->ib_port;

    if (plan->device)
        return new_text("device=%s:%ld", plan->device, port);
    if (chosen && *chosen && plan->ib_port == UNSET)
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

static wu_cm *open_manager(wu_job *job, const struct plan *plan, long number)
{
    char **settings = allocate(SETTINGS_MAX + 1, sizeof *settings), **next = settings;
    wu_cm *cm;

    if ((*next = device_setting(plan)))
        next++;
    if (plan->gid_index != UNSET)
        *next++ = new_text("gid_index=%ld", plan->gid_index);
    if (plan->traffic_class != UNSET)
        *next++ = new_text("traffic_class=%ld", plan->traffic_class);
    if (plan->service_level != UNSET)
        *next++ = new_text("service_level=%ld", plan->service_level);
    if (plan->rdma_cm || plan->connection == CONNECTION_XRC)
        *next = new_text("cm=%s", plan->rdma_cm ? "rdmacm" : "xrc");
    char *name = new_text("perftest %ld", number);
    int rc = wu_cm_open(job, name, (const char *const *)settings, &cm);
    free(name);
    free_words(settings);
    if (rc < 0)
        give_up(rc == -EINVAL ? STATUS_USAGE : STATUS_CANNOT_RUN, "%s", wu_error());
    if (plan->connection == CONNECTION_XRC && !wu_cm_xrcd(cm))
        give_up(STATUS_CANNOT_RUN, "-c XRC: %s has no XRC",
                ibv_get_device_name(wu_cm_context(cm)->device));
    return cm;
}

void connect_try_port(const struct plan *plan)
{
    const char *alone[] = {"boot=single", "rank=0", "size=1", "min_size=1", "transports=tcp", NULL};
    wu_job *job;

    if (wu_join(alone, &job) < 0)
        give_up(STATUS_USAGE, "%s", wu_error());
    wu_cm_close(open_manager(job, plan, 0));
    wu_leave(job);
}

static size_t count_bundles(const struct link *link)
{
    return ((size_t)link->plan->qps + BUNDLE_LANES - 1) / BUNDLE_LANES;
}

void connect_open(struct link *link)
{
    link->bundles = allocate(count_bundles(link), sizeof *link->bundles);
    for (size_t i = 0; i < count_bundles(link); i++)
        link->bundles[i] = (struct bundle){.link = link,
                                           .cm = open_manager(peers[0].job, link->plan, (long)i),
                                           .first = i * BUNDLE_LANES};
    link->cm = link->bundles[0].cm;
}

void connect_close(struct link *link)
{
    for (size_t i = 0; i < count_bundles(link); i++)
        wu_cm_close(link->bundles[i].cm);
    free(link->bundles);
}

static int describe(void *arg, int rank, unsigned lane, wu_lane_attr *attr)
{
    const struct bundle *bundle = arg;
    const struct link *link = bundle->link;

    (void)rank;
    attr->pd = link->pd;
    attr->send_cq = attr->recv_cq = link->cq;
    attr->xrc_srq = link->lanes[bundle->first + lane].xrc_srq;
    attr->cap = bundle->cap;
    attr->type = bundle->type;
    attr->access = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
    if (!link_is_iwarp(link))
        attr->timeout =
            (uint8_t)(link->plan->qp_timeout == UNSET ? USUAL_QP_TIMEOUT : link->plan->qp_timeout);
    attr->rd_atomic = (uint8_t)link->reads;
    while (link->plan->mtu != UNSET && 128L << attr->mtu > link->plan->mtu)
        attr->mtu--;
    return 0;
}

static int prepare(void *arg, int rank, void *hello)
{
    const struct link *link = ((struct bundle *)arg)->link;
    struct writer writer = writer_on(hello, WU_HELLO_MAX);

    (void)rank;
    put_number(&writer, (uintptr_t)link->in, 8);
    put_number(&writer, (uintptr_t)link->grants_in, 8);
    put_number(&writer, link->mr->rkey, 4);
    put_number(&writer, (uint64_t)link->plan->rx_depth, 4);
    return (int)writer.size;
}

static void connected(void *arg, int rank, const void *hello, size_t size)
{
    struct link *link = ((struct bundle *)arg)->link;
    struct reader reader = reader_on(hello, size);

    (void)rank;
    link->far.in = get_number(&reader, 8);
    link->far.grants_in = get_number(&reader, 8);
    link->far.rkey = (uint32_t)get_number(&reader, 4);
    link->far.rx_depth = (uint32_t)get_number(&reader, 4);
}

static void disconnected(void *arg, int rank, int error, const char *why)
{
    struct link *link = ((struct bundle *)arg)->link;

    (void)rank, (void)error;
    snprintf(link->lost, sizeof link->lost, "the RDMA connection has ended: %s", why);
}

static void address_lane(struct link *link, struct lane *lane, const wu_lane *given)
{
    if (128L << given->mtu < link->mtu)
        link->mtu = 128L << given->mtu;
    lane->address.qp_type.xrc.remote_srqn = given->remote_srq;
    if (link->plan->connection == CONNECTION_UD) {
        lane->address.wr.ud.ah = given->ah;
        lane->address.wr.ud.remote_qpn = given->remote_qpn;
        lane->address.wr.ud.remote_qkey = given->remote_qkey;
    } else {
        lane->address.wr.rdma.remote_addr = link->far.in;
        lane->address.wr.rdma.rkey = link->far.rkey;
    }
}

static void connect_bundle(struct bundle *bundle)
{
    struct link *link = bundle->link;
    unsigned count = (unsigned)min_size(BUNDLE_LANES, (size_t)link->plan->qps - bundle->first);
    wu_cm_client client = {sizeof client, bundle,    count,        describe,
                           prepare,       connected, disconnected, NULL};
    wu_request *request;

    if (wu_cm_start(bundle->cm, &client) < 0 ||
        wu_cm_connect(bundle->cm, peers[0].rank, &request) < 0 ||
        wu_wait(&request, NULL, WU_FOREVER) < 0)
        give_up(STATUS_CANNOT_RUN, "%s", wu_error());
    traffic_check(link);
    for (unsigned i = 0; i < count; i++) {
        const wu_lane *given = wu_cm_lane(bundle->cm, peers[0].rank, i);
        link->lanes[bundle->first + i].qp = given->qp;
        address_lane(link, &link->lanes[bundle->first + i], given);
    }
}

void connect_lanes(struct link *link, enum ibv_qp_type type, struct ibv_qp_cap cap)
{
    peers_start_together(link->plan);
    for (size_t i = 0; i < count_bundles(link); i++) {
        link->bundles[i].type = type;
        link->bundles[i].cap = cap;
        connect_bundle(&link->bundles[i]);
    }
    const char *method = wu_cm_info(link->cm, peers[0].rank, "method");
    const char *gid_index = wu_cm_info(link->cm, peers[0].rank, "gid_index");
    link->by_rdma_cm = method && strcmp(method, "rdmacm") == 0;
    if (gid_index)
        text_to_int(gid_index, 0, UINT8_MAX, &link->gid_index);
}

void connect_to_groups(struct link *link)
{
    const struct plan *plan = link->plan;
    bool is_client = plan_is_client(plan);
    struct ibv_qp *qp = link->lanes[0].qp;
    const wu_lane *given;

    if (link->receives && wu_cm_join(link->cm, plan->groups[is_client], qp, 0, &given) < 0)
        give_up(STATUS_CANNOT_RUN, "%s", wu_error());
    if (link->sends && wu_cm_join(link->cm, plan->groups[!is_client], qp, WU_SEND_ONLY, &given) < 0)
        give_up(STATUS_CANNOT_RUN, "%s", wu_error());
    if (link->sends)
        address_lane(link, &link->lanes[0], given);
}
