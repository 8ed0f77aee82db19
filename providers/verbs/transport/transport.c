/* The verbs transport: a client of the connection manager, with one lane to each rank. The proposal
 * lists the lower rank's ports, and the higher rank picks the pair. */
#include "transport/control_link.h"
#include "util/text.h"
#include "verbs/transport/iface.h"

#include <stdlib.h>

enum { PORTS_OFFERED_MAX = 16 };

static const struct transport verbs_transport;

static struct verbs_path *path_of(struct path *path)
{
    return verbs_path_of(rdma_path_of(path));
}

/* ---- As the manager's client ---- */

static struct verbs_path *path_to(struct verbs_iface *iface, int rank)
{
    return verbs_path_of(iface->rdma.by_rank[rank]);
}

static int on_describe(void *arg, int rank, unsigned lane, wu_lane_attr *attr)
{
    struct verbs_iface *iface = arg;

    (void)rank;
    (void)lane;
    attr->pd = iface->pd;
    attr->send_cq = attr->recv_cq = iface->cq;
    *(iface->is_xrc ? &attr->xrc_srq : &attr->srq) = iface->srq;
    attr->cap.max_send_wr = SEND_DEPTH;
    attr->cap.max_inline_data = (uint32_t)iface->rdma.inject_max;
    return 0;
}

static int on_prepare(void *arg, int rank, void *hello)
{
    struct verbs_iface *iface = arg;
    struct verbs_path *path = path_to(iface, rank);
    int rc = queue_attach(path, verbs_cm_lane(iface->cm, rank, 0));

    return rc < 0 ? rc : rdma_path_hello(&path->rdma, hello);
}

static void on_connected(void *arg, int rank, const void *hello, size_t size)
{
    struct verbs_iface *iface = arg;
    struct verbs_path *path = path_to(iface, rank);

    path->remote_srq = verbs_cm_lane(iface->cm, rank, 0)->remote_srq;
    path->method = verbs_cm_info(iface->cm, rank, "method");
    path->rdma.route = verbs_cm_info(iface->cm, rank, "reason");
    path->rdma.advice = link_kind_advice(iface->cm->port->info.kind);
    rdma_path_start(&path->rdma, reader_on(hello, size));
}

static void on_disconnected(void *arg, int rank, int error, const char *why)
{
    struct verbs_path *path = path_to(arg, rank);

    error_set("%s", why);
    rdma_path_fail(&path->rdma, error);
    if (path->queue)
        queue_detach(path);
}

/* ---- Choosing the ports ---- */

static int find_ports(const struct path_params *params, struct verbs_devices **devices,
                      struct verbs_port **ports)
{
    int rc = verbs_devices_get(params->manager, params->settings->gid_index, devices);
    if (rc >= 0)
        rc = ports_usable(&(*devices)->ports, params->settings, ports, PORTS_OFFERED_MAX);
    if (rc < 0)
        error_set("on rank %d %s", params->rank, error_text());
    return rc;
}

static int make_path(const struct path_params *params, struct path **out)
{
    struct verbs_path *path = calloc(1, sizeof *path);

    if (!path)
        return fail_memory("an RDMA path");
    rdma_path_init(&path->rdma, &verbs_transport, params);
    *out = &path->rdma.path;
    return 0;
}

static int verbs_propose(const struct path_params *params, struct path **path, int *fd)
{
    struct verbs_port *ports[PORTS_OFFERED_MAX];
    struct verbs_devices *devices;
    int count = find_ports(params, &devices, ports);

    *fd = -1;
    for (int i = 0; i < count; i++) {
        struct port_info info = port_allowed_info(ports[i], params->settings);
        struct writer more = *params->say;
        port_info_write(&info, &more);
        if (more.bad)
            break;
        *params->say = more;
    }
    return count < 0 ? count : make_path(params, path);
}

struct candidate {
    uint64_t score;
    int own, other;
};

/* A route before a mere link, then speed, one subnet, nearness to the CPUs, and like places in the
 * lists, which on rail-wired fabrics share a switch. */
static uint64_t score_of(const struct port_info *own, const struct port_info *other, bool same_host,
                         bool alike)
{
    enum reachability reach = port_info_best_pair(own, other, same_host, false).reach;
    uint64_t gigabits = own->gigabits < other->gigabits ? own->gigabits : other->gigabits;

    if (reach == UNREACHED)
        return 0;
    return (uint64_t)(1 + (reach > REACHED_ON_LINK)) << 32 | gigabits << 8 |
           (uint64_t)(reach >= REACHED_IN_SUBNET) << 4 |
           (uint64_t)(own->is_near + other->is_near) << 1 | alike;
}

static int by_merit(const void *first, const void *second)
{
    const struct candidate *a = first, *b = second;

    if (a->score != b->score)
        return a->score > b->score ? -1 : 1;
    return a->other != b->other ? a->other - b->other : a->own - b->own;
}

/* Returns how many pairs reach each other, best first. */
static int rank_pairs(const struct path_params *params, struct verbs_port **ports, int count,
                      struct candidate *candidates)
{
    char own_text[ERROR_MAX / 3] = "", other_text[ERROR_MAX / 3] = "";
    bool same_host = ids_agree(params->place.kernel, params->other_place.kernel);
    struct reader heard = params->heard;
    struct port_info other;
    int found = 0;

    for (int j = 0; heard.left && j < PORTS_OFFERED_MAX; j++) {
        port_info_read(&other, &heard);
        if (heard.bad)
            return fail(EPROTO, "rank %d sent a malformed list of ports", params->other_rank);
        text_append(other_text, sizeof other_text, "%s", j ? "; " : "");
        port_info_describe(&other, other_text, sizeof other_text);
        for (int i = 0; i < count; i++) {
            struct port_info own = port_allowed_info(ports[i], params->settings);
            candidates[found] = (struct candidate){score_of(&own, &other, same_host, i == j), i, j};
            found += candidates[found].score > 0;
            if (j == 0) {
                text_append(own_text, sizeof own_text, "%s", i ? "; " : "");
                port_info_describe(&own, own_text, sizeof own_text);
            }
        }
    }
    qsort(candidates, (size_t)found, sizeof *candidates, by_merit);
    return found > params->tries
               ? found
               : fail(EHOSTUNREACH, "no RDMA port of rank %d (%s) reaches one of rank %d (%s)",
                      params->rank, own_text, params->other_rank, other_text);
}

static int attach(struct verbs_path *path, struct verbs_devices *devices, struct verbs_port *port)
{
    static const wu_cm_client client = {.lanes = 1,
                                        .describe = on_describe,
                                        .prepare = on_prepare,
                                        .connected = on_connected,
                                        .disconnected = on_disconnected};
    struct verbs_iface *iface;
    int rc = verbs_iface_get(devices, port, client, &iface);

    if (rc < 0)
        return rc;
    path->iface = iface;
    rdma_path_attach(&path->rdma, &iface->rdma);
    path->rdma.path.fences = !iface->is_xrc; /* the other ranks keep a shared QP alive */
    path->rdma.path.shared = iface->is_xrc;
    return 0;
}

static int verbs_accept(const struct path_params *params, struct path **path, int fd)
{
    struct candidate candidates[PORTS_OFFERED_MAX * PORTS_OFFERED_MAX];
    struct verbs_port *ports[PORTS_OFFERED_MAX];
    struct verbs_devices *devices;
    int count, rc;

    (void)fd;
    if ((count = find_ports(params, &devices, ports)) < 0 ||
        (count = rank_pairs(params, ports, count, candidates)) < 0)
        return count;
    const struct candidate *pair = &candidates[params->tries];
    put_number(params->say, (uint64_t)pair->other, 1);
    put_number(params->say, count > params->tries + 1, 1);
    return (rc = make_path(params, path)) < 0 ? rc
                                              : attach(path_of(*path), devices, ports[pair->own]);
}

static int verbs_attempt(struct path_params *params, struct path *base)
{
    struct verbs_path *path = path_of(base);
    struct verbs_port *ports[PORTS_OFFERED_MAX];
    struct verbs_devices *devices;

    if (!path->iface) {
        int index = (int)get_number(&params->heard, 1), rc = find_ports(params, &devices, ports);
        params->has_more = get_number(&params->heard, 1);
        if (index >= rc)
            return fail(EPROTO, "rank %d chose a port that was not on offer", params->other_rank);
        if ((rc = attach(path, devices, ports[index])) < 0)
            return rc;
    }
    return cm_client_connect(&path->iface->cm->client, params->other_rank, NULL);
}

/* ---- The path ---- */

static void verbs_describe(struct path *base, char *method, char *reason)
{
    struct verbs_path *path = path_of(base);

    text_copy(method, ERROR_MAX, path->method ? path->method : "");
    text_copy(reason, ERROR_MAX, path->rdma.route ? path->rdma.route : "");
}

static const char *verbs_device(struct path *base)
{
    return path_of(base)->iface->cm->port->info.name;
}

/* The other end may still be in its own trial, and would learn only that this one disconnected. */
static void report_failed_trial(struct verbs_path *path)
{
    struct cm_conn *conn = cm_client_conn(&path->iface->cm->client, path->rdma.rank);
    char why[64] = "";

    text_append(why, sizeof why, "the trial read of rank %d failed", path->iface->rdma.rank);
    cm_conn_abort(conn, -ECONNRESET, -ECONNRESET, why);
}

static void verbs_close(struct path *base)
{
    struct verbs_path *path = path_of(base);

    if (path->queue && path->rdma.stopped && !path->rdma.proved)
        report_failed_trial(path);
    rdma_path_stop(&path->rdma);
    if (path->iface)
        cm_client_disconnect(&path->iface->cm->client, path->rdma.rank);
    rdma_path_finish(&path->rdma);
    free(path);
}

static const struct transport verbs_transport = {.name = "verbs",
                                                 .propose = verbs_propose,
                                                 .accept = verbs_accept,
                                                 .attempt = verbs_attempt,
                                                 .describe = verbs_describe,
                                                 .device = verbs_device,
                                                 .close = verbs_close,
                                                 RDMA_OPERATIONS};

const struct transport_module wu_module = {
    {build_name, error_text}, &verbs_transport, verbs_list_ports};
