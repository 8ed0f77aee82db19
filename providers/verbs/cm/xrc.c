/* The xrc method. For each lane, a client has one send QP, a trunk, to all the ranks that share a
 * port and an XRC domain. Each of those holds a reference to the trunk's one receive QP.
 *
 * A sender ASKs each rank to hold that QP, or to make it if there is none yet. The first ANSWER
 * binds the trunk, and a rank that made another meanwhile is asked again. So no rank waits for a
 * third. */
#include "verbs/cm/manager.h"

#include <stdlib.h>

enum { ASK, ANSWER };
/* A send QP that fails tells only its CQ, which is the client's. */
#define LOOK_EVERY (100 * MILLISECOND)

struct trunk {
    struct list link; /* in the client's, until it fails */
    union ibv_gid gid;
    uint16_t lid;
    uint64_t domain;
    size_t lane;
    struct ibv_qp *qp;
    struct ibv_qp_cap cap;
    enum ibv_mtu mtu;
    uint8_t rd_atomic;
    uint32_t psn, receiver; /* 0 until it is bound */
    int users;
};

static void say(struct joint *joint, int kind, const struct lane *lane, const uint32_t numbers[3],
                const struct trunk *trunk)
{
    uint8_t bytes[16];
    struct writer note = writer_on(bytes, sizeof bytes);

    put_number(&note, (uint64_t)kind, 1);
    put_number(&note, (uint64_t)(lane - joint->lanes), 1);
    for (int i = 0; i < 3; i++)
        put_number(&note, numbers[i], 3);
    put_number(&note, trunk ? trunk->mtu : 0, 1);
    put_number(&note, trunk ? trunk->rd_atomic : 0, 1);
    tie_note(joint->tie, &note);
}

/* ---- Trunks ---- */

static bool has_failed(struct ibv_qp *qp)
{
    struct ibv_qp_init_attr init;
    struct ibv_qp_attr attr;

    return ibv_query_qp(qp, &attr, IBV_QP_STATE, &init) || attr.qp_state == IBV_QPS_ERR ||
           attr.qp_state == IBV_QPS_SQE;
}

/* Ends every tie that uses the trunk, but for the lane `spared`. */
static void retire(struct wu_cm *cm, struct trunk *trunk, const struct lane *spared)
{
    list_remove(&trunk->link);
    qp_halt(trunk->qp);
    list_each(node, &cm->client.ties) {
        struct joint *joint = container_of(node, struct tie, in_client)->state;
        struct lane *lane =
            joint && joint->method == &xrc_method ? &joint->lanes[trunk->lane] : NULL;
        if (!lane || lane == spared || lane->trunk != trunk || !lane->settled)
            continue;
        tie_fail(joint->tie,
                 fail(ECONNRESET,
                      "the XRC QP that rank %d shares among the ranks behind that port has "
                      "failed, as it does after a send to one that has died: connect again",
                      cm->client.broker->rank));
    }
}

static void on_look_due(struct timer *timer)
{
    struct wu_cm *cm = container_of(timer, struct wu_cm, trunk_watch);

    list_each(node, &cm->trunks) {
        struct trunk *trunk = container_of(node, struct trunk, link);
        if (has_failed(trunk->qp))
            retire(cm, trunk, NULL);
    }
    if (!list_empty(&cm->trunks))
        timer_start(&cm->client.broker->engine->poller, timer, LOOK_EVERY, on_look_due);
}

static struct trunk *find_trunk(struct joint *joint, size_t index)
{
    list_each(node, &joint->cm->trunks) {
        struct trunk *trunk = container_of(node, struct trunk, link);
        if (trunk->lane != index || trunk->domain != joint->their->xrc_domain ||
            trunk->lid != joint->their->port.lid ||
            memcmp(trunk->gid.raw, joint->to.gid.raw, sizeof trunk->gid.raw) != 0)
            continue;
        if (!has_failed(trunk->qp))
            return trunk;
        retire(joint->cm, trunk, NULL);
    }
    return NULL;
}

static int make_trunk(struct joint *joint, struct lane *lane)
{
    struct wu_cm *cm = joint->cm;
    struct ibv_qp_init_attr_ex attr = {.qp_type = IBV_QPT_XRC_SEND,
                                       .send_cq = lane->attr.send_cq,
                                       .cap = lane->attr.cap,
                                       .comp_mask = IBV_QP_INIT_ATTR_PD,
                                       .pd = lane->attr.pd};
    struct trunk *trunk = malloc(sizeof *trunk);

    attr.cap.max_recv_wr = attr.cap.max_recv_sge = 0;
    struct ibv_qp *qp = trunk ? ibv_create_qp_ex(cm->adapter->context, &attr) : NULL;
    int rc = qp ? qp_to_init(joint, lane, qp) : qp_creation_failed(joint, lane);
    if (!qp || rc < 0) {
        if (qp)
            ibv_destroy_qp(qp);
        free(trunk);
        return rc < 0 ? rc : -EIO;
    }
    *trunk = (struct trunk){.gid = joint->to.gid,
                            .lid = joint->their->port.lid,
                            .domain = joint->their->xrc_domain,
                            .lane = (size_t)(lane - joint->lanes),
                            .qp = qp,
                            .cap = attr.cap,
                            .mtu = lane->attr.mtu,
                            .rd_atomic = lane->attr.rd_atomic,
                            .psn = random_psn()};
    list_append(&cm->trunks, &trunk->link);
    if (!timer_running(&cm->trunk_watch))
        timer_start(&cm->client.broker->engine->poller, &cm->trunk_watch, LOOK_EVERY, on_look_due);
    lane->trunk = trunk;
    return 0;
}

static void drop_trunk(struct lane *lane)
{
    struct trunk *trunk = lane->trunk;

    lane->trunk = NULL;
    lane->shown.qp = NULL;
    if (!trunk || --trunk->users)
        return;
    list_remove(&trunk->link);
    ibv_destroy_qp(trunk->qp);
    free(trunk);
}

/* ---- As sender ---- */

static int ask(struct joint *joint, struct lane *lane)
{
    if (lane->trunk && !list_linked(&lane->trunk->link))
        drop_trunk(lane);
    if (!lane->trunk) {
        lane->trunk = find_trunk(joint, (size_t)(lane - joint->lanes));
        int rc = lane->trunk ? 0 : make_trunk(joint, lane);
        if (rc < 0)
            return rc;
        lane->trunk->users++;
    }
    struct trunk *trunk = lane->trunk;
    say(joint, ASK, lane, (uint32_t[]){trunk->qp->qp_num, trunk->psn, trunk->receiver}, trunk);
    return 0;
}

static int bind_trunk(struct joint *joint, const struct lane *lane, uint32_t receiver)
{
    struct trunk *trunk = lane->trunk;
    struct lane terms = {.attr = lane->attr, .psn = trunk->psn, .their_qpn = receiver};
    struct ibv_ah_attr address = qp_address(joint, lane);

    terms.attr.mtu = trunk->mtu;
    terms.attr.rd_atomic = trunk->rd_atomic;
    trunk->receiver = receiver;
    int rc = qp_connect(joint, &terms, trunk->qp, &address);
    if (rc < 0)
        list_remove(&trunk->link);
    return rc;
}

/* `receiver` is 0 if the one that was asked for has gone, with all who held it. */
static int take_answer(struct joint *joint, struct lane *lane, uint32_t receiver)
{
    struct trunk *trunk = lane->trunk;
    int rc = 0;

    if (!receiver && list_linked(&trunk->link))
        retire(joint->cm, trunk, lane);
    if (!trunk->receiver && list_linked(&trunk->link) &&
        (rc = bind_trunk(joint, lane, receiver)) < 0)
        return rc;
    if (receiver != trunk->receiver || !list_linked(&trunk->link))
        return ask(joint, lane);
    lane->settled = true;
    lane->shown.qp = trunk->qp;
    lane->shown.cap = trunk->cap;
    lane->shown.mtu = trunk->mtu;
    each_lane(each, joint)
        if (!each->settled)
            return 0;
    tie_built(joint->tie);
    return 0;
}

/* ---- As receiver ---- */

/* A number may have been given out again since the sender learnt it. */
static struct ibv_qp *open_receiver(struct ibv_xrcd *xrcd, uint32_t number, uint32_t sender)
{
    struct ibv_qp_open_attr open = {.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD |
                                                 IBV_QP_OPEN_ATTR_TYPE,
                                    .qp_num = number,
                                    .xrcd = xrcd,
                                    .qp_type = IBV_QPT_XRC_RECV};
    struct ibv_qp *qp = ibv_open_qp(xrcd->context, &open);
    struct ibv_qp_init_attr init;
    struct ibv_qp_attr attr;

    if (qp && ibv_query_qp(qp, &attr, IBV_QP_STATE | IBV_QP_DEST_QPN, &init) == 0 &&
        (attr.qp_state == IBV_QPS_ERR || attr.dest_qp_num != sender)) {
        ibv_destroy_qp(qp);
        return NULL;
    }
    return qp;
}

static int make_receiver(struct joint *joint, struct lane *lane, const struct lane *terms)
{
    struct adapter *adapter = joint->cm->adapter;
    struct ibv_qp_init_attr_ex attr = {
        .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = adapter->xrcd};
    struct ibv_ah_attr address = qp_address(joint, lane);

    if (!(lane->receiver = ibv_create_qp_ex(adapter->context, &attr)))
        return qp_creation_failed(joint, lane);
    int rc = qp_to_init(joint, lane, lane->receiver);
    return rc < 0 ? rc : qp_connect(joint, terms, lane->receiver, &address);
}

static int answer(struct joint *joint, struct lane *lane, const struct lane *terms, uint32_t wanted)
{
    int rc = 0;

    if (lane->receiver)
        ibv_destroy_qp(lane->receiver);
    lane->receiver = NULL;
    if (wanted)
        lane->receiver = open_receiver(joint->cm->adapter->xrcd, wanted, terms->their_qpn);
    else
        rc = make_receiver(joint, lane, terms);
    if (rc == 0)
        say(joint, ANSWER, lane, (uint32_t[]){0, 0, lane->receiver ? lane->receiver->qp_num : 0},
            NULL);
    return rc;
}

/* ---- The method ---- */

static int build(struct joint *joint)
{
    int rc = 0;

    each_lane(lane, joint)
        rc = rc < 0 ? rc : ask(joint, lane);
    return rc;
}

static int take_note(struct joint *joint, struct reader note)
{
    uint64_t kind = get_number(&note, 1), index = get_number(&note, 1);
    struct lane *lane = &joint->lanes[index < joint->cm->lanes ? index : 0];
    struct lane terms = {.attr = lane->attr};

    terms.their_qpn = (uint32_t)get_number(&note, 3);
    terms.their_psn = (uint32_t)get_number(&note, 3);
    uint32_t receiver = (uint32_t)get_number(&note, 3);
    terms.attr.mtu = (enum ibv_mtu)get_number(&note, 1);
    terms.attr.rd_atomic = (uint8_t)get_number(&note, 1);
    if (note.bad || index >= joint->cm->lanes || !joint->their || (kind != ASK && lane->settled))
        return fail(EPROTO, "rank %d sent a malformed note", joint->tie->rank);
    return kind == ASK ? answer(joint, lane, &terms, receiver) : take_answer(joint, lane, receiver);
}

static int write_details(struct joint *joint, struct writer *details)
{
    each_lane(lane, joint) {
        uint32_t number;
        if (ibv_get_srq_num(lane->attr.xrc_srq, &number))
            return fail(EINVAL, "an `xrc_srq` of rank %d is not of the type IBV_SRQT_XRC",
                        joint->tie->broker->rank);
        put_number(details, number, 4);
    }
    return 0;
}

static int link_lanes(struct joint *joint, struct reader details)
{
    each_lane(lane, joint)
        lane->shown.remote_srq = (uint32_t)get_number(&details, 4);
    if (details.bad)
        return fail(EPROTO, "rank %d sent malformed details", joint->tie->rank);
    tie_linked(joint->tie);
    return 0;
}

static void release(struct joint *joint)
{
    each_lane(lane, joint) {
        drop_trunk(lane);
        if (lane->receiver)
            ibv_destroy_qp(lane->receiver);
    }
}

const struct method xrc_method = {.build = build,
                                  .note = take_note,
                                  .details = write_details,
                                  .link = link_lanes,
                                  .release = release};
