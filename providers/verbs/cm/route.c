/* The first half of a verbs handshake: the offers, and the choice of ports and addresses.
 *
 * An OFFER message holds one struct verbs_offer for each port of the client. The lower rank
 * chooses, by its own routing table, and sends its choice as the first note. */
#include "util/text.h"
#include "verbs/cm/manager.h"

#include <stdlib.h>

/* Indexes into the two ends' lists of offers, and into those ports' sources. Sent as it is. */
struct verbs_route {
    uint8_t own_port, their_port, own_source, their_source;
};

/* ---- The offers ---- */

static int write_offers(struct cm_conn *base, struct writer *writer)
{
    struct wu_cm *cm = container_of(base->client, struct wu_cm, client);
    struct verbs_conn *conn = calloc(1, sizeof *conn + cm->lanes * sizeof *conn->lanes);
    uint8_t bytes[CM_MESSAGE_MAX];
    struct verbs_offer offer;

    if (!(base->state = conn))
        return fail_memory("a connection");
    *conn = (struct verbs_conn){.base = base, .cm = cm, .port = cm->ports[0]};
    int rc = cm->client.is_internal ? 0 : lanes_describe(conn);
    for (; rc == 0 && conn->ports_offered < cm->port_count; conn->ports_offered++) {
        struct writer one = writer_on(bytes, sizeof bytes), all = *writer;
        conn->port = cm->ports[conn->ports_offered];
        offer_make(conn, &offer);
        offer_write(&offer, &one);
        put_sized(&all, bytes, one.size, 2);
        if (all.bad) /* the remaining ports are left out */
            break;
        *writer = all;
    }
    return rc;
}

static int read_next_offer(const struct cm_conn *base, struct reader *rest,
                           struct verbs_offer *offer)
{
    if (!offer_read(offer, get_sized(rest, 2)) || rest->bad)
        return fail(EPROTO, "rank %d sent a malformed offer", base->rank);
    return 0;
}

/* ---- Choosing the ports, for the transport ---- */

/* 0 if the ports do not reach each other. In order of weight: a routable address and not just a
 * link-local one, speed, a common subnet, and nearness to the CPUs. Last comes the same place in
 * both lists, since on a rail-wired fabric such ports share a switch. */
static uint64_t score_ports(const struct port_info *own, const struct port_info *their,
                            bool same_host, bool same_index)
{
    enum reachability reach = port_info_best_pair(own, their, same_host, false).reach;
    uint64_t gigabits = own->gigabits < their->gigabits ? own->gigabits : their->gigabits;

    if (reach == UNREACHED)
        return 0;
    return (uint64_t)(1 + (reach > REACHED_ON_LINK)) << 32 | gigabits << 8 |
           (uint64_t)(reach >= REACHED_IN_SUBNET) << 4 |
           (uint64_t)(own->is_near + their->is_near) << 1 | same_index;
}

static int by_score(const void *first, const void *second)
{
    const struct port_pair *a = first, *b = second;

    if (a->score != b->score)
        return a->score > b->score ? -1 : 1;
    return a->own != b->own ? a->own - b->own : a->their - b->their;
}

static void append_port(char text[ERROR_MAX / 3], const struct port_info *port)
{
    text_append(text, ERROR_MAX / 3, "%s", *text ? "; " : "");
    port_info_describe(port, text, ERROR_MAX / 3);
}

static int choose_ports(struct verbs_conn *conn, bool same_host, struct verbs_route *route)
{
    struct port_pair pairs[CLIENT_PORTS_MAX * CLIENT_PORTS_MAX];
    char own_text[ERROR_MAX / 3] = "", their_text[ERROR_MAX / 3] = "";
    struct wu_cm *cm = conn->cm;
    struct verbs_offer their;
    struct reader rest = cm_conn_their_offer(conn->base);
    int count = 0;

    for (int j = 0; rest.left && j < CLIENT_PORTS_MAX; j++) {
        int rc = read_next_offer(conn->base, &rest, &their);
        if (rc < 0)
            return rc;
        append_port(their_text, &their.port);
        for (int i = 0; i < conn->ports_offered; i++) {
            struct port_info own = port_allowed_info(cm->ports[i], &cm->settings);
            uint64_t score = score_ports(&own, &their.port, same_host, i == j);
            if (score)
                pairs[count++] = (struct port_pair){score, (uint8_t)i, (uint8_t)j};
            if (j == 0)
                append_port(own_text, &own);
        }
    }
    qsort(pairs, (size_t)count, sizeof *pairs, by_score);
    int pick = cm->pick_ports(cm->client.callbacks.arg, conn->base->rank, pairs, count);
    if (pick >= count)
        return fail(EHOSTUNREACH, "no RDMA port of rank %d (%s) reaches one of rank %d (%s)",
                    cm->client.manager->rank, own_text, conn->base->rank, their_text);
    route->own_port = pairs[pick].own;
    route->their_port = pairs[pick].their;
    return 0;
}

/* ---- Taking the route ---- */

/* The offers for the two chosen ports, and the method that follows from them. */
struct verbs_agreement {
    struct verbs_offer own, their;
    enum cm_method method;
};

static int agree(struct verbs_conn *conn, struct verbs_route route, struct verbs_agreement *agreed)
{
    struct reader rest = cm_conn_their_offer(conn->base);

    for (int i = 0; i < route.their_port; i++)
        get_sized(&rest, 2);
    int rc = read_next_offer(conn->base, &rest, &agreed->their);
    conn->port = conn->cm->ports[route.own_port];
    conn->base->device = cm_conn_keep_text(conn->base, conn->port->info.name);
    offer_make(conn, &agreed->own);
    if (rc < 0 || (rc = offers_agree(conn, &agreed->own, &agreed->their)) < 0)
        return rc;
    agreed->method = (enum cm_method)rc;
    return 0;
}

static void explain_route(struct verbs_conn *conn, const struct port_info *own,
                          const struct port_info *their)
{
    char text[ERROR_MAX] = "", from[SOURCE_TEXT_MAX], to[SOURCE_TEXT_MAX];

    text_append(text, sizeof text, "%s from %s %s to %s %s", link_kind_name(own->kind), own->name,
                source_text(&conn->from, from), their->name, source_text(&conn->to, to));
    if (own->kind == LINK_INFINIBAND)
        text_append(text, sizeof text, ", LID %u to %u", own->lid, their->lid);
    if (own->kind != LINK_IWARP)
        text_append(text, sizeof text, ", MTU %d", 128 << conn->lanes[0].attr.mtu);
    conn->base->reason = cm_conn_keep_text(conn->base, text);
}

static int start_method(struct verbs_conn *conn, struct verbs_route route,
                        const struct verbs_agreement *agreed)
{
    static const struct cm_driver *const drivers[CM_METHODS] = {
        [CM_XRC] = &xrc_driver, [CM_OOB] = &oob_driver, [CM_RDMACM] = &rdmacm_driver};
    const struct port_info *own = &agreed->own.port, *their = &agreed->their.port;
    struct cm_conn *base = conn->base;
    struct wu_cm *cm = conn->cm;
    int rc = 0;

    if (route.own_source >= own->source_count || route.their_source >= their->source_count)
        return fail(EPROTO, "rank %d chose an address that was not on offer", base->rank);
    conn->from = own->sources[route.own_source];
    conn->to = their->sources[route.their_source];
    conn->their_lid = their->lid;
    conn->their_xrc_domain = agreed->their.xrc_domain;
    conn->needs_grh = own->needs_grh || their->needs_grh;
    base->driver = drivers[agreed->method];
    base->method = cm_names[agreed->method];
    explain_route(conn, own, their);
    if (cm->client.is_internal)
        rc = cm->describe(cm->client.callbacks.arg, base->rank, 0, &conn->lanes[0].attr);
    return rc < 0 ? rc : base->driver->create(base);
}

static int refuse_route(const struct cm_conn *base, const struct verbs_agreement *agreed)
{
    char own[ERROR_MAX / 3] = "", their[ERROR_MAX / 3] = "";

    append_port(own, &agreed->own.port);
    append_port(their, &agreed->their.port);
    return fail(
        EHOSTUNREACH,
        "no address of rank %d (%s) reaches one of rank %d (%s): add a route, or choose with "
        "`device` and `gid_index`",
        base->manager->rank, own, base->rank, their);
}

/* The higher rank does nothing here, and waits for the note. */
static int choose_route(struct cm_conn *base)
{
    struct verbs_conn *conn = base->state;
    struct verbs_route route = {0};
    struct verbs_agreement agreed;

    if (!cm_conn_is_lower(base))
        return 0;
    bool is_self = base->rank == base->manager->rank;
    bool same_host = is_self || cm_locate(base->manager, base->rank).same_host;
    int rc = conn->cm->pick_ports ? choose_ports(conn, same_host, &route) : 0;
    if (rc < 0 || (rc = agree(conn, route, &agreed)) < 0)
        return rc;
    struct source_pair sources = port_info_best_pair(&agreed.own.port, &agreed.their.port,
                                                     same_host, agreed.method == CM_RDMACM);
    if (sources.reach == UNREACHED)
        return refuse_route(base, &agreed);
    route.own_source = (uint8_t)sources.own;
    route.their_source = (uint8_t)sources.other;
    if (!is_self)
        cm_conn_send_note(base, &(struct writer){.start = (uint8_t *)&route, .size = sizeof route});
    return start_method(conn, route, &agreed);
}

static int follow_route(struct cm_conn *base, struct reader note)
{
    struct verbs_conn *conn = base->state;
    struct verbs_agreement agreed;
    struct verbs_route sent;

    get_bytes(&note, &sent, sizeof sent);
    if (note.bad || cm_conn_is_lower(base) || sent.their_port >= conn->ports_offered)
        return fail(EPROTO, "rank %d sent a malformed choice of ports", base->rank);
    struct verbs_route route = {sent.their_port, sent.own_port, sent.their_source, sent.own_source};
    int rc = agree(conn, route, &agreed);
    return rc < 0 ? rc : start_method(conn, route, &agreed);
}

const struct cm_driver route_driver = {.name = "verbs",
                                       .offer = write_offers,
                                       .create = choose_route,
                                       .note = follow_route,
                                       .release = verbs_conn_release};
