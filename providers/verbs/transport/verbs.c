/* The verbs transport: a client of the connection manager, with one lane to each rank. The proposal
 * lists the lower rank's ports, and the higher rank picks the pair. */
#include "transport/tcp/stream.h"
#include "util/text.h"
#include "verbs/transport/station.h"

#include <stdlib.h>

enum { PORTS_OFFERED_MAX = 16 };

static const struct transport verbs_transport;

static struct verbs_path *path_of(struct path *path)
{
    return verbs_path_of(packet_path_of(path));
}

/* ---- As the manager's client ---- */

static struct verbs_path *path_to(struct station *station, int rank)
{
    return verbs_path_of(station->hub.by_rank[rank]);
}

static int on_describe(void *arg, int rank, unsigned lane, wu_lane_attr *attr)
{
    struct station *station = arg;

    (void)rank;
    (void)lane;
    attr->pd = station->pd;
    attr->send_cq = attr->recv_cq = station->cq;
    *(station->is_xrc ? &attr->xrc_srq : &attr->srq) = station->srq;
    attr->cap.max_send_wr = SEND_DEPTH;
    attr->cap.max_inline_data = (uint32_t)station->hub.inject_max;
    return 0;
}

static int on_prepare(void *arg, int rank, void *hello)
{
    struct station *station = arg;
    struct verbs_path *path = path_to(station, rank);
    int rc = queue_attach(path, manager_lane(station->cm, rank, 0));

    return rc < 0 ? rc : packet_path_hello(&path->packets, hello);
}

static void on_connected(void *arg, int rank, const void *hello, size_t size)
{
    struct station *station = arg;
    struct verbs_path *path = path_to(station, rank);

    path->remote_srq = manager_lane(station->cm, rank, 0)->remote_srq;
    path->method = manager_info(station->cm, rank, "method");
    path->packets.route = manager_info(station->cm, rank, "reason");
    path->packets.advice = manager_advice(station->cm->port->facts.kind);
    packet_path_start(&path->packets, reader_on(hello, size));
}

static void on_disconnected(void *arg, int rank, int error, const char *why)
{
    struct verbs_path *path = path_to(arg, rank);

    error_set("%s", why);
    packet_path_fail(&path->packets, error);
    if (path->queue)
        queue_detach(path);
}

/* ---- Choosing the ports ---- */

static int find_ports(const struct pairing *pairing, struct rdma **rdma, struct port **ports)
{
    int rc = rdma_of_job(pairing->broker, pairing->settings->gid_index, rdma);
    if (rc >= 0)
        rc = ports_usable(&(*rdma)->ports, pairing->settings, ports, PORTS_OFFERED_MAX);
    if (rc < 0)
        error_set("on rank %d %s", pairing->rank, error_text());
    return rc;
}

static int make_path(const struct pairing *pairing, struct path **out)
{
    struct verbs_path *path = calloc(1, sizeof *path);

    if (!path)
        return fail_memory("an RDMA path");
    packet_path_init(&path->packets, &verbs_transport, pairing);
    *out = &path->packets.path;
    return 0;
}

static int verbs_propose(const struct pairing *pairing, struct path **path, int *fd)
{
    struct port *ports[PORTS_OFFERED_MAX];
    struct rdma *rdma;
    int count = find_ports(pairing, &rdma, ports);

    *fd = -1;
    for (int i = 0; i < count; i++) {
        struct port_facts facts = port_offer(ports[i], pairing->settings);
        struct writer more = *pairing->say;
        facts_write(&facts, &more);
        if (more.bad)
            break;
        *pairing->say = more;
    }
    return count < 0 ? count : make_path(pairing, path);
}

struct candidate {
    uint64_t merit;
    int own, other;
};

/* A route before a mere link, then speed, one subnet, nearness to the CPUs, and like places in the
 * lists, which on rail-wired fabrics share a switch. */
static uint64_t merit_of(const struct port_facts *own, const struct port_facts *other, bool is_here,
                         bool alike)
{
    enum reach_kind reach = facts_best_pair(own, other, is_here, false).reach;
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

    if (a->merit != b->merit)
        return a->merit > b->merit ? -1 : 1;
    return a->other != b->other ? a->other - b->other : a->own - b->own;
}

/* Returns how many pairs reach each other, best first. */
static int rank_pairs(const struct pairing *pairing, struct port **ports, int count,
                      struct candidate *candidates)
{
    char own_text[ERROR_MAX / 3] = "", other_text[ERROR_MAX / 3] = "";
    bool is_here = ids_agree(pairing->place.kernel, pairing->other_place.kernel);
    struct reader heard = pairing->heard;
    struct port_facts other;
    int found = 0;

    for (int j = 0; heard.left && j < PORTS_OFFERED_MAX; j++) {
        facts_read(&other, &heard);
        if (heard.bad)
            return fail(EPROTO, "rank %d sent a malformed list of ports", pairing->other_rank);
        text_append(other_text, sizeof other_text, "%s", j ? "; " : "");
        facts_describe(&other, other_text, sizeof other_text);
        for (int i = 0; i < count; i++) {
            struct port_facts own = port_offer(ports[i], pairing->settings);
            candidates[found] = (struct candidate){merit_of(&own, &other, is_here, i == j), i, j};
            found += candidates[found].merit > 0;
            if (j == 0) {
                text_append(own_text, sizeof own_text, "%s", i ? "; " : "");
                facts_describe(&own, own_text, sizeof own_text);
            }
        }
    }
    qsort(candidates, (size_t)found, sizeof *candidates, by_merit);
    return found > pairing->tries
               ? found
               : fail(EHOSTUNREACH, "no RDMA port of rank %d (%s) reaches one of rank %d (%s)",
                      pairing->rank, own_text, pairing->other_rank, other_text);
}

static int attach(struct verbs_path *path, struct rdma *rdma, struct port *port)
{
    static const wu_cm_client client = {.lanes = 1,
                                        .describe = on_describe,
                                        .prepare = on_prepare,
                                        .connected = on_connected,
                                        .disconnected = on_disconnected};
    struct station *station;
    int rc = station_get(rdma, port, client, &station);

    if (rc < 0)
        return rc;
    path->station = station;
    packet_path_attach(&path->packets, &station->hub);
    path->packets.path.fences = !station->is_xrc; /* the other ranks keep a shared QP alive */
    path->packets.path.shared = station->is_xrc;
    return 0;
}

static int verbs_accept(const struct pairing *pairing, struct path **path, int fd)
{
    struct candidate candidates[PORTS_OFFERED_MAX * PORTS_OFFERED_MAX];
    struct port *ports[PORTS_OFFERED_MAX];
    struct rdma *rdma;
    int count, rc;

    (void)fd;
    if ((count = find_ports(pairing, &rdma, ports)) < 0 ||
        (count = rank_pairs(pairing, ports, count, candidates)) < 0)
        return count;
    const struct candidate *pair = &candidates[pairing->tries];
    put_number(pairing->say, (uint64_t)pair->other, 1);
    put_number(pairing->say, count > pairing->tries + 1, 1);
    return (rc = make_path(pairing, path)) < 0 ? rc
                                               : attach(path_of(*path), rdma, ports[pair->own]);
}

static int verbs_attempt(struct pairing *pairing, struct path *base)
{
    struct verbs_path *path = path_of(base);
    struct port *ports[PORTS_OFFERED_MAX];
    struct rdma *rdma;

    if (!path->station) {
        int index = (int)get_number(&pairing->heard, 1), rc = find_ports(pairing, &rdma, ports);
        pairing->has_more = get_number(&pairing->heard, 1);
        if (index >= rc)
            return fail(EPROTO, "rank %d chose a port that was not on offer", pairing->other_rank);
        if ((rc = attach(path, rdma, ports[index])) < 0)
            return rc;
    }
    return client_connect(&path->station->cm->client, pairing->other_rank, NULL);
}

/* ---- The path ---- */

static void verbs_describe(struct path *base, char *method, char *reason)
{
    struct verbs_path *path = path_of(base);

    text_copy(method, ERROR_MAX, path->method ? path->method : "");
    text_copy(reason, ERROR_MAX, path->packets.route ? path->packets.route : "");
}

static const char *verbs_device(struct path *base)
{
    return path_of(base)->station->cm->port->facts.name;
}

/* The other end may still be in its own trial, and would learn only that this one disconnected. */
static void report_failed_trial(struct verbs_path *path)
{
    struct tie *tie = client_tie(&path->station->cm->client, path->packets.rank);
    char why[64] = "";

    text_append(why, sizeof why, "the trial read of rank %d failed", path->station->hub.rank);
    tie_doom(tie, -ECONNRESET, -ECONNRESET, why);
}

static void verbs_close(struct path *base)
{
    struct verbs_path *path = path_of(base);

    if (path->queue && path->packets.stopped && !path->packets.proved)
        report_failed_trial(path);
    packet_path_stop(&path->packets);
    if (path->station)
        client_disconnect(&path->station->cm->client, path->packets.rank);
    packet_path_finish(&path->packets);
    free(path);
}

static const struct transport verbs_transport = {.name = "verbs",
                                                 .propose = verbs_propose,
                                                 .accept = verbs_accept,
                                                 .attempt = verbs_attempt,
                                                 .describe = verbs_describe,
                                                 .device = verbs_device,
                                                 .close = verbs_close,
                                                 PACKET_OPERATIONS};

const struct transport_module wu_module = {
    {build_name, error_text}, &verbs_transport, ports_survey};
