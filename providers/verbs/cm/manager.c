/* The broker's driver for verbs: agrees on a method and a pair of addresses, and leaves the rest to
 * that method. The lower rank picks the addresses, by its own routes, and says so in the first
 * note.
 */
#include "verbs/cm/manager.h"

#include "util/text.h"
#include "verbs/cm/membership.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

static const struct method *const methods[CM_METHODS] = {
    [CM_XRC] = &xrc_method, [CM_OOB] = &oob_method, [CM_RDMACM] = &rdmacm_method};

const char *link_kind_advice(enum link_kind kind)
{
    return kind == LINK_ROCE
               ? "RoCE needs UDP port 4791 open both ways, and one MTU all along the path"
           : kind == LINK_IWARP
               ? "iWARP needs TCP ports open both ways: open a range and set WIREUP_PORTS"
               : "InfiniBand needs both ports on one fabric: try ibping";
}

static int make_offer(struct cm_conn *base, struct writer *writer)
{
    struct wu_cm *cm = container_of(base->client, struct wu_cm, client);
    struct verbs_conn *conn = base->state =
        calloc(1, sizeof *conn + cm->lanes * sizeof *conn->lanes);

    if (!conn || !(conn->own = calloc(2, sizeof *conn->own)))
        return fail_memory("a connection");
    conn->base = base;
    conn->cm = cm;
    conn->their = conn->own + 1;
    base->device = cm_conn_keep_text(base, cm->port->info.name);
    int rc = offer_make(conn);
    if (rc == 0)
        offer_write(conn->own, writer);
    return rc;
}

static void explain_route(struct verbs_conn *conn)
{
    char text[ERROR_MAX] = "", from[SOURCE_TEXT_MAX], to[SOURCE_TEXT_MAX];
    const struct port_info *own = &conn->own->port, *their = &conn->their->port;

    text_append(text, sizeof text, "%s from %s %s to %s %s", link_kind_name(own->kind), own->name,
                source_text(&conn->from, from), their->name, source_text(&conn->to, to));
    if (own->kind == LINK_INFINIBAND)
        text_append(text, sizeof text, ", LID %u to %u", own->lid, their->lid);
    if (own->kind != LINK_IWARP)
        text_append(text, sizeof text, ", MTU %d", 128 << conn->lanes[0].attr.mtu);
    conn->base->reason = cm_conn_keep_text(conn->base, text);
}

static int take_route(struct verbs_conn *conn, int own, int other)
{
    if (own >= conn->own->port.source_count || other >= conn->their->port.source_count)
        return fail(EPROTO, "rank %d chose an address that was not on offer", conn->base->rank);
    conn->from = conn->own->port.sources[own];
    conn->to = conn->their->port.sources[other];
    conn->method = methods[conn->chosen];
    conn->base->method = cm_names[conn->chosen];
    explain_route(conn);
    return conn->method->build(conn);
}

static int refuse_route(const struct verbs_conn *conn)
{
    char own[ERROR_MAX / 3] = "", their[ERROR_MAX / 3] = "";

    port_info_describe(&conn->own->port, own, sizeof own);
    port_info_describe(&conn->their->port, their, sizeof their);
    return fail(
        EHOSTUNREACH,
        "no address of rank %d (%s) reaches one of rank %d (%s): add a route, or choose with "
        "`device` and `gid_index`",
        conn->base->manager->rank, own, conn->base->rank, their);
}

static int build(struct cm_conn *base, struct reader offer)
{
    struct verbs_conn *conn = base->state;
    struct cm_location other;

    if (!offer_read(conn->their, offer))
        return fail(EPROTO, "rank %d sent a malformed offer", base->rank);
    int rc = offers_agree(conn);
    if (rc < 0 || !cm_conn_is_lower(base))
        return rc;
    base->manager->peer_ops->locate(base->manager, base->rank, &other);
    bool is_self = base->rank == base->manager->rank;
    struct source_pair pair =
        port_info_best_pair(&conn->own->port, &conn->their->port, other.same_host || is_self,
                            conn->chosen == CM_RDMACM);
    if (pair.reach == UNREACHED)
        return refuse_route(conn);
    uint8_t route[] = {(uint8_t)pair.other, (uint8_t)pair.own};
    if (!is_self)
        cm_conn_send_note(base, &(struct writer){.start = route, .size = sizeof route});
    return take_route(conn, pair.own, pair.other);
}

static int handle_note(struct cm_conn *base, struct reader note)
{
    struct verbs_conn *conn = base->state;

    if (!conn->method && !cm_conn_is_lower(base) && note.left == 2)
        return take_route(conn, note.at[0], note.at[1]);
    if (!conn->method || !conn->method->note)
        return fail(EPROTO, "rank %d sent a note out of turn", base->rank);
    return conn->method->note(conn, note);
}

static int write_details(struct cm_conn *base, struct writer *details)
{
    struct verbs_conn *conn = base->state;

    return conn->method->details(conn, details);
}

static int activate_lanes(struct cm_conn *base, struct reader details)
{
    struct verbs_conn *conn = base->state;

    return conn->method->link(conn, details);
}

static void on_connected(struct cm_conn *base)
{
    struct verbs_conn *conn = base->state;

    if (conn->method->connected)
        conn->method->connected(conn);
    free(conn->own);
    conn->own = conn->their = NULL;
}

static void halt(struct cm_conn *base)
{
    struct verbs_conn *conn = base->state;

    for (unsigned i = 0; conn->method && i < conn->cm->lanes; i++)
        if (conn->lanes[i].view.qp && !conn->lanes[i].send_qp)
            qp_halt(conn->lanes[i].view.qp);
}

static void release(struct cm_conn *base)
{
    struct verbs_conn *conn = base->state;

    if (conn->method && conn->method->release)
        conn->method->release(conn);
    for (unsigned i = 0; conn->method && i < conn->cm->lanes; i++) {
        if (conn->lanes[i].view.qp)
            ibv_destroy_qp(conn->lanes[i].view.qp);
        if (conn->lanes[i].view.ah)
            ibv_destroy_ah(conn->lanes[i].view.ah);
    }
    free(conn->own);
    free(conn);
}

static const struct cm_driver verbs_driver = {.name = "verbs",
                                              .offer = make_offer,
                                              .build = build,
                                              .note = handle_note,
                                              .details = write_details,
                                              .link = activate_lanes,
                                              .connected = on_connected,
                                              .halt = halt,
                                              .release = release};

static bool uses_qp(const struct verbs_conn *conn, const struct ibv_qp *qp)
{
    for (unsigned i = 0; conn->method && i < conn->cm->lanes; i++)
        if (!qp || conn->lanes[i].view.qp == qp || conn->lanes[i].recv_qp == qp)
            return true;
    return false;
}

void verbs_cm_report_error(struct verbs_adapter *adapter, const struct ibv_qp *qp)
{
    list_each(each, &adapter->devices->manager->clients) {
        struct wu_cm *cm = container_of(each, struct wu_cm, client.link);
        if (cm->client.driver != &verbs_driver || cm->adapter != adapter)
            continue;
        list_each(node, &cm->client.conns) {
            struct cm_conn *base = container_of(node, struct cm_conn, in_client);
            if (base->state && uses_qp(base->state, qp))
                cm_conn_fail_after_grace(base);
        }
    }
}

/* ---- Clients ---- */

static void free_client(struct cm_client *client)
{
    struct wu_cm *cm = container_of(client, struct wu_cm, client);

    memberships_close(&cm->memberships);
    timer_stop(&cm->send_qp_timer);
    explicit_bzero(cm->settings.key, sizeof cm->settings.key);
    free(cm);
}

int verbs_cm_open(struct verbs_devices *devices, const char *name, const struct settings *settings,
                  struct verbs_port *port, struct wu_cm **out)
{
    struct wu_cm *cm = calloc(1, sizeof *cm);
    int rc = cm ? verbs_adapter_get(devices, port, &cm->adapter) : fail_memory("a client");

    if (rc < 0 || (rc = cm_client_open(&cm->client, devices->manager, &verbs_driver, name,
                                       free_client)) < 0) {
        free(cm);
        return rc;
    }
    cm->devices = devices;
    cm->port = port;
    cm->settings = *settings;
    list_init(&cm->send_qps);
    list_init(&cm->memberships);
    *out = cm;
    return 0;
}

void verbs_cm_start(struct wu_cm *cm, const wu_cm_client *client)
{
    cm->lanes = client->lanes;
    cm->describe = client->describe;
    cm_client_start(&cm->client,
                    &(struct cm_callbacks){client->arg, client->prepare, client->connected,
                                           client->disconnected, client->progress});
}

const wu_lane *verbs_cm_lane(const struct wu_cm *cm, int rank, unsigned lane)
{
    const struct cm_conn *base = cm_client_conn(&cm->client, rank);

    return cm_conn_is_prepared(base) && lane < cm->lanes
               ? &((struct verbs_conn *)base->state)->lanes[lane].view
               : NULL;
}

const char *verbs_cm_info(const struct wu_cm *cm, int rank, const char *name)
{
    struct cm_conn *base = cm_client_conn(&cm->client, rank);
    const struct verbs_conn *conn = base ? base->state : NULL;
    bool has_gid = conn && conn->method && conn->from.gid_index >= 0;
    char text[INET6_ADDRSTRLEN];

    if (strcmp(name, "device") == 0)
        return cm->client.manager->peer_ops->keep(cm->client.manager, cm->port->info.name);
    if (has_gid && strcmp(name, "gid") == 0)
        return cm_conn_keep_text(base, inet_ntop(AF_INET6, conn->from.gid.raw, text, sizeof text));
    if (has_gid && strcmp(name, "gid_index") == 0) {
        snprintf(text, sizeof text, "%d", conn->from.gid_index);
        return cm_conn_keep_text(base, text);
    }
    return cm_client_info(&cm->client, rank, name);
}
