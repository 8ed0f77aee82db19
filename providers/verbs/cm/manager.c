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

const char *manager_advice(enum link_kind kind)
{
    return kind == LINK_ROCE
               ? "RoCE needs UDP port 4791 open both ways, and one MTU all along the path"
           : kind == LINK_IWARP
               ? "iWARP needs TCP ports open both ways: open a range and set WIREUP_PORTS"
               : "InfiniBand needs both ports on one fabric: try ibping";
}

static int make_offer(struct tie *tie, struct writer *writer)
{
    struct wu_cm *cm = container_of(tie->client, struct wu_cm, client);
    struct joint *joint = tie->state = calloc(1, sizeof *joint + cm->lanes * sizeof *joint->lanes);

    if (!joint || !(joint->own = calloc(2, sizeof *joint->own)))
        return fail_memory("a connection");
    joint->tie = tie;
    joint->cm = cm;
    joint->their = joint->own + 1;
    tie->device = tie_keep(tie, cm->port->facts.name);
    int rc = offer_make(joint);
    if (rc == 0)
        offer_write(joint->own, writer);
    return rc;
}

static void explain_route(struct joint *joint)
{
    char text[ERROR_MAX] = "", from[SOURCE_TEXT_MAX], to[SOURCE_TEXT_MAX];
    const struct port_facts *own = &joint->own->port, *their = &joint->their->port;

    text_append(text, sizeof text, "%s from %s %s to %s %s", link_kind_name(own->kind), own->name,
                source_text(&joint->from, from), their->name, source_text(&joint->to, to));
    if (own->kind == LINK_INFINIBAND)
        text_append(text, sizeof text, ", LID %u to %u", own->lid, their->lid);
    if (own->kind != LINK_IWARP)
        text_append(text, sizeof text, ", MTU %d", 128 << joint->lanes[0].attr.mtu);
    joint->tie->reason = tie_keep(joint->tie, text);
}

static int take_route(struct joint *joint, int own, int other)
{
    if (own >= joint->own->port.source_count || other >= joint->their->port.source_count)
        return fail(EPROTO, "rank %d chose an address that was not on offer", joint->tie->rank);
    joint->from = joint->own->port.sources[own];
    joint->to = joint->their->port.sources[other];
    joint->method = methods[joint->chosen];
    joint->tie->method = cm_names[joint->chosen];
    explain_route(joint);
    return joint->method->build(joint);
}

static int refuse_route(const struct joint *joint)
{
    char own[ERROR_MAX / 3] = "", their[ERROR_MAX / 3] = "";

    facts_describe(&joint->own->port, own, sizeof own);
    facts_describe(&joint->their->port, their, sizeof their);
    return fail(
        EHOSTUNREACH,
        "no address of rank %d (%s) reaches one of rank %d (%s): add a route, or choose with "
        "`device` and `gid_index`",
        joint->tie->broker->rank, own, joint->tie->rank, their);
}

static int build(struct tie *tie, struct reader offer)
{
    struct joint *joint = tie->state;
    struct whereabouts other;

    if (!offer_read(joint->their, offer))
        return fail(EPROTO, "rank %d sent a malformed offer", tie->rank);
    int rc = offers_agree(joint);
    if (rc < 0 || !tie_leads(tie))
        return rc;
    tie->broker->host->locate(tie->broker, tie->rank, &other);
    bool is_self = tie->rank == tie->broker->rank;
    struct source_pair pair = facts_best_pair(&joint->own->port, &joint->their->port,
                                              other.is_here || is_self, joint->chosen == CM_RDMACM);
    if (pair.reach == UNREACHED)
        return refuse_route(joint);
    uint8_t route[] = {(uint8_t)pair.other, (uint8_t)pair.own};
    if (!is_self)
        tie_note(tie, &(struct writer){.start = route, .size = sizeof route});
    return take_route(joint, pair.own, pair.other);
}

static int take_note(struct tie *tie, struct reader note)
{
    struct joint *joint = tie->state;

    if (!joint->method && !tie_leads(tie) && note.left == 2)
        return take_route(joint, note.at[0], note.at[1]);
    if (!joint->method || !joint->method->note)
        return fail(EPROTO, "rank %d sent a note out of turn", tie->rank);
    return joint->method->note(joint, note);
}

static int write_details(struct tie *tie, struct writer *details)
{
    struct joint *joint = tie->state;

    return joint->method->details(joint, details);
}

static int link_lanes(struct tie *tie, struct reader details)
{
    struct joint *joint = tie->state;

    return joint->method->link(joint, details);
}

static void on_connected(struct tie *tie)
{
    struct joint *joint = tie->state;

    if (joint->method->connected)
        joint->method->connected(joint);
    free(joint->own);
    joint->own = joint->their = NULL;
}

static void halt(struct tie *tie)
{
    struct joint *joint = tie->state;

    for (unsigned i = 0; joint->method && i < joint->cm->lanes; i++)
        if (joint->lanes[i].shown.qp && !joint->lanes[i].trunk)
            qp_halt(joint->lanes[i].shown.qp);
}

static void release(struct tie *tie)
{
    struct joint *joint = tie->state;

    if (joint->method && joint->method->release)
        joint->method->release(joint);
    for (unsigned i = 0; joint->method && i < joint->cm->lanes; i++) {
        if (joint->lanes[i].shown.qp)
            ibv_destroy_qp(joint->lanes[i].shown.qp);
        if (joint->lanes[i].shown.ah)
            ibv_destroy_ah(joint->lanes[i].shown.ah);
    }
    free(joint->own);
    free(joint);
}

static const struct driver verbs_driver = {.name = "verbs",
                                           .offer = make_offer,
                                           .build = build,
                                           .note = take_note,
                                           .details = write_details,
                                           .link = link_lanes,
                                           .connected = on_connected,
                                           .halt = halt,
                                           .release = release};

static bool uses_qp(const struct joint *joint, const struct ibv_qp *qp)
{
    for (unsigned i = 0; joint->method && i < joint->cm->lanes; i++)
        if (!qp || joint->lanes[i].shown.qp == qp || joint->lanes[i].receiver == qp)
            return true;
    return false;
}

void manager_suspect(struct adapter *adapter, const struct ibv_qp *qp)
{
    list_each(each, &adapter->rdma->broker->clients) {
        struct wu_cm *cm = container_of(each, struct wu_cm, client.link);
        if (cm->client.driver != &verbs_driver || cm->adapter != adapter)
            continue;
        list_each(node, &cm->client.ties) {
            struct tie *tie = container_of(node, struct tie, in_client);
            if (tie->state && uses_qp(tie->state, qp))
                tie_suspect(tie);
        }
    }
}

/* ---- Clients ---- */

static void free_manager(struct client *client)
{
    struct wu_cm *cm = container_of(client, struct wu_cm, client);

    memberships_close(&cm->memberships);
    timer_stop(&cm->trunk_watch);
    explicit_bzero(cm->settings.key, sizeof cm->settings.key);
    free(cm);
}

int manager_open(struct rdma *rdma, const char *name, const struct settings *settings,
                 struct port *port, struct wu_cm **out)
{
    struct wu_cm *cm = calloc(1, sizeof *cm);
    int rc = cm ? rdma_adapter(rdma, port, &cm->adapter) : fail_memory("a client");

    if (rc < 0 ||
        (rc = client_open(&cm->client, rdma->broker, &verbs_driver, name, free_manager)) < 0) {
        free(cm);
        return rc;
    }
    cm->rdma = rdma;
    cm->port = port;
    cm->settings = *settings;
    list_init(&cm->trunks);
    list_init(&cm->memberships);
    *out = cm;
    return 0;
}

void manager_start(struct wu_cm *cm, const wu_cm_client *client)
{
    cm->lanes = client->lanes;
    cm->describe = client->describe;
    client_start(&cm->client,
                 &(struct client_calls){client->arg, client->prepare, client->connected,
                                        client->disconnected, client->progress});
}

const wu_lane *manager_lane(const struct wu_cm *cm, int rank, unsigned lane)
{
    const struct tie *tie = client_tie(&cm->client, rank);

    return tie_is_prepared(tie) && lane < cm->lanes
               ? &((struct joint *)tie->state)->lanes[lane].shown
               : NULL;
}

const char *manager_info(const struct wu_cm *cm, int rank, const char *name)
{
    struct tie *tie = client_tie(&cm->client, rank);
    const struct joint *joint = tie ? tie->state : NULL;
    bool has_gid = joint && joint->method && joint->from.gid_index >= 0;
    char text[INET6_ADDRSTRLEN];

    if (strcmp(name, "device") == 0)
        return cm->client.broker->host->keep(cm->client.broker, cm->port->facts.name);
    if (has_gid && strcmp(name, "gid") == 0)
        return tie_keep(tie, inet_ntop(AF_INET6, joint->from.gid.raw, text, sizeof text));
    if (has_gid && strcmp(name, "gid_index") == 0) {
        snprintf(text, sizeof text, "%d", joint->from.gid_index);
        return tie_keep(tie, text);
    }
    return client_info(&cm->client, rank, name);
}
