/* Finds where a work request goes, and checks that both ends were set up to match. What hardware
 * would drop in silence is a violation, unless a peer's going away explains it. */
#include "fabric.h"

#define WRONG(transfer, format, ...)                                                               \
    (report_violation((transfer)->sender, "QP %u " format, (transfer)->from->number, __VA_ARGS__), \
     ABANDONED)

static bool passes_packets(const struct adapter *adapter, unsigned port)
{
    return adapter->active_ports & ~adapter->cut_ports & 1U << (port - 1);
}

static bool names_port(const struct ibv_ah_attr *path, const struct qp *qp)
{
    const struct adapter *adapter = &qp->host->adapter;
    union ibv_gid gid = adapter_gid(adapter, qp->attr.port_num);
    if (path->dlid != adapter_lid(adapter, qp->attr.port_num))
        return false;
    return path->is_global ? !memcmp(path->grh.dgid.raw, gid.raw, sizeof gid) : !adapter->needs_grh;
}

static enum outcome find_qp(struct transfer *t, uint32_t number)
{
    unsigned lid = t->path->dlid, port = lid % 10;
    struct host *host = lid / 10 <= MAX_HOSTS ? &hosts[lid / 10] : NULL;
    if (!host || port < 1 || port > host->adapter.ports)
        return WRONG(t, "sends to LID %u, which no port has", lid);
    const struct adapter *near = &t->from->host->adapter, *far = &host->adapter;
    if (host->is_muted || t->from->host->is_muted)
        return t->from->type == IBV_QPT_UD ? UNANSWERED : MUTED;
    if (near->subnet != far->subnet || near->island != far->island || !passes_packets(far, port) ||
        !passes_packets(near, t->from->attr.port_num))
        return UNANSWERED;
    if (!table_gave(&host->qps, number))
        return WRONG(t, "sends to QPN %u, which LID %u never had", number, lid);
    t->to = table_get(&host->qps, number);
    if (!t->to || t->to->attr.qp_state == IBV_QPS_ERR)
        return UNANSWERED;
    if (t->to->attr.qp_state >= IBV_QPS_RTR)
        return DONE;
    if (t->to->was_connected || t->from->type == IBV_QPT_UD)
        return UNANSWERED;
    if (t->sender->allowed & ALLOW_EARLY)
        return TOO_EARLY;
    return WRONG(t, "sends to QP %u at LID %u, which is not yet in RTR", number, lid);
}

static enum outcome match_ports(const struct transfer *t)
{
    const struct qp *from = t->from, *to = t->to;
    unsigned ours = from->host->adapter.pkeys[from->attr.pkey_index];
    unsigned theirs = to->host->adapter.pkeys[to->attr.pkey_index];
    if (to->type != (from->type == IBV_QPT_XRC_SEND ? IBV_QPT_XRC_RECV : from->type))
        return WRONG(t, "sends to QP %u, which is of another type", to->number);
    if (!names_port(t->path, to))
        return WRONG(t, "has the wrong LID or GID, or no GRH, for the port of QP %u", to->number);
    if ((ours ^ theirs) & 0x7fff || !((ours | theirs) & 0x8000))
        return WRONG(t, "has P_Key %#x, which cannot talk to its peer's %#x", ours, theirs);
    return DONE;
}

static enum outcome match_connection(const struct transfer *t)
{
    const struct ibv_qp_attr *ours = &t->from->attr, *theirs = &t->to->attr;
    if (theirs->dest_qp_num != t->from->number || !names_port(&theirs->ah_attr, t->from))
        return WRONG(t, "sends to QP %u, which is connected to QPN %u at LID %u", t->to->number,
                     theirs->dest_qp_num, theirs->ah_attr.dlid);
    if (ours->sq_psn != theirs->rq_psn)
        return WRONG(t, "starts at PSN %u, but its peer expects %u", ours->sq_psn, theirs->rq_psn);
    if (ours->path_mtu != theirs->path_mtu)
        return WRONG(t, "has path MTU %u, but its peer has %u", mtu_bytes(ours->path_mtu),
                     mtu_bytes(theirs->path_mtu));
    if (t->work->opcode == IBV_WR_RDMA_READ &&
        (!ours->max_rd_atomic || ours->max_rd_atomic > theirs->max_dest_rd_atomic))
        return WRONG(t, "reads with max_rd_atomic %u, and its peer's max_dest_rd_atomic is %u",
                     ours->max_rd_atomic, theirs->max_dest_rd_atomic);
    return DONE;
}

static enum outcome match_datagram(const struct transfer *t)
{
    uint32_t qkey = t->work->remote_qkey > INT32_MAX ? t->from->attr.qkey : t->work->remote_qkey;
    enum ibv_mtu ours = t->from->host->adapter.mtu, theirs = t->to->host->adapter.mtu;
    unsigned most = mtu_bytes(ours < theirs ? ours : theirs);
    if (qkey != t->to->attr.qkey)
        return WRONG(t, "sends with Q_Key %#x, but its peer has %#x", qkey, t->to->attr.qkey);
    if (t->work->length > most)
        return WRONG(t, "sends a datagram of %u bytes over an MTU of %u", t->work->length, most);
    return DONE;
}

static enum outcome find_xrc_srq(struct transfer *t)
{
    uint32_t number = t->work->remote_srqn;
    if (!table_gave(&t->to->host->srqs, number))
        return WRONG(t, "sends to SRQ %u, which that host never had", number);
    t->receiver = table_get(&t->to->host->srqs, number);
    if (!t->receiver)
        return NO_SRQ;
    if (t->receiver->xrcd->domain != t->to->domain)
        return WRONG(t, "sends to SRQ %u, which is not in the XRC domain of QP %u", number,
                     t->to->number);
    return DONE;
}

enum outcome route(struct transfer *t)
{
    bool datagram = t->from->type == IBV_QPT_UD;
    const struct object *ah = datagram ? table_get(&objects, t->work->ah) : NULL;
    if (datagram && !ah)
        return WRONG(t, "lost the AH of work request %lu before it completed", t->work->wr_id);
    t->path = datagram ? &ah->ah : &t->from->attr.ah_attr;

    enum outcome outcome = find_qp(t, datagram ? t->work->remote_qpn : t->from->attr.dest_qp_num);
    if (outcome == DONE)
        outcome = match_ports(t);
    if (outcome == DONE)
        outcome = datagram ? match_datagram(t) : match_connection(t);
    if (outcome != DONE)
        return outcome;
    if (t->to->domain)
        return find_xrc_srq(t);
    t->receiver = qp_handle(t->to);
    return DONE;
}
