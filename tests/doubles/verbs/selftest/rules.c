/* Breaks each rule of the double once. */
#include <sys/mman.h>

#include "selftest.h"

RULE(missing_attribute, "needs IBV_QP_PORT")
{
    a.attr.qp_state = IBV_QPS_INIT;
    ibv_modify_qp(a.qp, &a.attr, TO_INIT & ~IBV_QP_PORT);
}

RULE(extra_attribute, "does not take IBV_QP_QKEY")
{
    a.attr.qp_state = IBV_QPS_INIT;
    ibv_modify_qp(a.qp, &a.attr, TO_INIT | IBV_QP_QKEY);
}

RULE(skipped_state, "cannot go from RESET to RTR")
{
    a.attr.qp_state = IBV_QPS_RTR;
    ibv_modify_qp(a.qp, &a.attr, IBV_QP_STATE);
}

RULE(psn_of_25_bits, "IBV_QP_SQ_PSN is 16777216")
{
    a.attr.sq_psn = 1 << 24;
    connect_ends();
}

RULE(no_such_port, "there is no port 2")
{
    a.attr.port_num = 2;
    connect_ends();
}

RULE(empty_pkey, "P_Key index 1 is empty")
{
    a.attr.pkey_index = 1;
    connect_ends();
}

RULE(empty_gid, "GID index 1, which is empty")
{
    a.attr.ah_attr.is_global = 1;
    a.attr.ah_attr.grh.sgid_index = 1;
    connect_ends();
}

RULE(mtu_above_the_ports, "path MTU 1024, but the port's is 512")
{
    option("MTU", "512");
    open_end(&a, "3");
    connect_ends();
}

RULE(no_grh, "IBV_QPF_GRH_REQUIRED")
{
    option("GRH", "1");
    open_end(&a, "3");
    connect_ends();
}

RULE(send_before_rts, "is not yet in RTS")
{
    introduce();
    advance(&a, IBV_QPS_RTR);
    post(&a);
}

RULE(receive_in_reset, "is in RESET")
{
    receive(&a, 8);
}

RULE(too_much_inline, "33 bytes inline")
{
    connect_ends();
    a.sge.length = INLINE + 1;
    a.wr.send_flags |= IBV_SEND_INLINE;
    post(&a);
}

RULE(too_many_sges, "2 SGEs")
{
    connect_ends();
    a.wr.num_sge = 2;
    post(&a);
}

RULE(empty_sge, "SGE of length 0")
{
    connect_ends();
    a.sge.length = 0;
    post(&a);
}

RULE(write_on_ud, "cannot do opcode")
{
    connect_datagrams();
    aim(IBV_WR_RDMA_WRITE);
    post(&a);
}

RULE(never_signalling, "send queue overflow")
{
    connect_ends();
    aim(IBV_WR_RDMA_WRITE);
    a.wr.send_flags = 0;
    for (int i = 0; i <= DEPTH; i++)
        post(&a);
}

RULE(too_many_receives, "receive queue overflow")
{
    connect_ends();
    for (int i = 0; i <= DEPTH; i++)
        receive(&b, 8);
}

RULE(cq_overrun, "CQ overrun")
{
    connect_ends();
    for (int i = 0; i <= DEPTH; i++) {
        if (i == DEPTH) {
            make_qp(&a, IBV_QPT_RC);
            make_qp(&b, IBV_QPT_RC);
            introduce();
            connect_ends();
        }
        transfer();
    }
}

RULE(rkey_as_lkey, "is not registered")
{
    connect_ends();
    a.sge.lkey = a.mr->rkey;
    transfer();
}

RULE(lkey_of_another_pd, "belongs to another PD")
{
    connect_ends();
    a.sge.lkey = ibv_reg_mr(ibv_alloc_pd(a.context), a.memory, 8, 0)->lkey;
    transfer();
}

RULE(receive_into_read_only, "does not give that access")
{
    connect_ends();
    b.mr = ibv_reg_mr(b.pd, b.memory, MEMORY, 0);
    transfer();
}

RULE(write_past_the_end, "does not cover those bytes")
{
    connect_ends();
    aim(IBV_WR_RDMA_WRITE);
    a.wr.wr.rdma.remote_addr += MEMORY - 7;
    transfer();
}

RULE(write_without_access, "does not give that access")
{
    connect_ends();
    b.mr = ibv_reg_mr(b.pd, b.memory, MEMORY, IBV_ACCESS_REMOTE_READ);
    aim(IBV_WR_RDMA_WRITE);
    transfer();
}

RULE(read_through_a_closed_qp, "behind a QP that does not give")
{
    b.attr.qp_access_flags = 0;
    connect_ends();
    aim(IBV_WR_RDMA_READ);
    transfer();
}

RULE(more_reads_than_the_peer_takes, "max_dest_rd_atomic is 1")
{
    a.attr.max_rd_atomic = 2;
    connect_ends();
    aim(IBV_WR_RDMA_READ);
    transfer();
}

RULE(remote_write_alone, "needs IBV_ACCESS_LOCAL_WRITE")
{
    ibv_reg_mr(a.pd, a.memory, 8, IBV_ACCESS_REMOTE_WRITE);
}

RULE(unmapped_while_registered, "cannot be reached")
{
    connect_ends();
    munmap(a.memory, MEMORY);
    transfer();
}

RULE(wrong_psn, "starts at PSN 5")
{
    a.attr.sq_psn = 5;
    connect_ends();
    transfer();
}

RULE(wrong_qpn, "never had")
{
    introduce();
    a.attr.dest_qp_num++;
    connect_ends();
    transfer();
}

RULE(wrong_lid, "which no port has")
{
    introduce();
    a.attr.ah_attr.dlid = 77;
    connect_ends();
    transfer();
}

RULE(wrong_gid, "wrong LID or GID")
{
    a.attr.ah_attr.is_global = 1;
    connect_ends();
    transfer();
}

RULE(wrong_way_back, "is connected to QPN")
{
    introduce();
    b.attr.ah_attr.dlid = b.lid;
    connect_ends();
    transfer();
}

RULE(different_mtus, "but its peer has 512")
{
    b.attr.path_mtu = IBV_MTU_512;
    connect_ends();
    transfer();
}

RULE(different_pkeys, "cannot talk")
{
    option("PKEYS", "8001");
    open_end(&b, "3");
    connect_ends();
    transfer();
}

RULE(two_limited_members, "cannot talk")
{
    option("PKEYS", "7fff");
    open_end(&a, "3");
    open_end(&b, "4");
    connect_ends();
    transfer();
}

RULE(peer_not_ready, "not yet in RTR")
{
    introduce();
    advance(&a, IBV_QPS_RTS);
    advance(&b, IBV_QPS_INIT);
    transfer();
}

RULE(no_receive, "has no receive posted")
{
    connect_ends();
    post(&a);
    completion(&a);
}

RULE(short_receive, "8 bytes into a receive of 7")
{
    connect_ends();
    receive(&b, 7);
    transfer();
}

RULE(no_room_for_the_grh, "48 bytes into a receive of 8")
{
    connect_datagrams();
    receive(&b, 8);
    transfer();
}

RULE(wrong_qkey, "Q_Key 0x8")
{
    connect_datagrams();
    a.wr.wr.ud.remote_qkey++;
    transfer();
}

RULE(datagram_above_the_mtu, "datagram of 4097 bytes")
{
    connect_datagrams();
    a.sge.length = 4097;
    transfer();
}

RULE(wrong_srq_number, "that host never had")
{
    connect_xrc();
    a.wr.qp_type.xrc.remote_srqn++;
    transfer();
}

RULE(srq_of_another_inode, "not in the XRC domain")
{
    connect_xrc();
    open_xrc(&b, "other");
    transfer();
}

RULE(cq_of_another_context, "of another context")
{
    a.cq = b.cq;
    make_qp(&a, IBV_QPT_RC);
}

RULE(pd_in_use, "a PD is destroyed while 2 objects")
{
    ibv_dealloc_pd(a.pd);
}

RULE(cq_in_use, "a CQ is destroyed while")
{
    ibv_destroy_cq(a.cq);
}

RULE(channel_in_use, "a channel is destroyed while")
{
    ibv_destroy_comp_channel(a.channel);
}

RULE(xrcd_in_use, "a XRCD is destroyed while")
{
    connect_xrc();
    ibv_close_xrcd(b.xrcd);
}

RULE(unacknowledged_cq_event, "CQ with 1 unacknowledged")
{
    connect_ends();
    ibv_req_notify_cq(a.cq, 0);
    transfer();
    ibv_get_cq_event(a.channel, &a.cq, &(void *){0});
    ibv_destroy_qp(a.qp);
    ibv_destroy_cq(a.cq);
}

RULE(unacknowledged_async_event, "QP with 1 unacknowledged")
{
    connect_ends();
    transfer();
    ibv_get_async_event(b.context, &(struct ibv_async_event){0});
    ibv_destroy_qp(b.qp);
}

RULE(too_many_acknowledgements, "but 0 are due")
{
    ibv_ack_cq_events(a.cq, 1);
}

RULE(leak_at_close, "leak: a PD")
{
    option("LEAKS", "1");
    ibv_close_device(a.context);
}

RULE(leak_at_exit, "leak: a PD")
{
    option("LEAKS", "1");
}
