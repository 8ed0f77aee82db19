/* wu_cm_join, as a program with its own UD queue pair uses it. The first argument is the group. */
#include <wireup/verbs.h>

#include "support/case.h"

enum { GRH = 40, SIZE = 600, MANY = 20, QKEY_OF_ITS_OWN = 0x1234 };

static wu_cm *cm;
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_mr *mr;
static struct ibv_qp *qp;
static char slots[MANY + 1][GRH + SIZE];

static struct ibv_qp *make_qp(enum ibv_qp_type type)
{
    struct ibv_qp_init_attr attr = {
        .send_cq = cq, .recv_cq = cq, .cap = {1, MANY, 1, 1, 0}, .qp_type = type, .sq_sig_all = 1};

    return ibv_create_qp(pd, &attr);
}

static void set_up(void)
{
    OK(wu_cm_open(job, "groups", NULL, &cm));
    CHECK(pd = ibv_alloc_pd(wu_cm_context(cm)));
    CHECK(cq = ibv_create_cq(wu_cm_context(cm), 2 * MANY, NULL, NULL, 0));
    CHECK(mr = ibv_reg_mr(pd, slots, sizeof slots, IBV_ACCESS_LOCAL_WRITE));
    qp = make_qp(IBV_QPT_UD);
}

/* These fail while a QP is attached, or an address handle remains. */
static void tear_down(void)
{
    wu_cm_close(cm);
    OK(qp ? ibv_destroy_qp(qp) : 0);
    OK(ibv_dereg_mr(mr));
    OK(ibv_destroy_cq(cq));
    OK(ibv_dealloc_pd(pd));
}

static void advance_to(enum ibv_qp_state state)
{
    static const int masks[] = {[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY,
                                [IBV_QPS_RTS] = IBV_QP_SQ_PSN};
    struct ibv_qp_attr attr = {.port_num = wu_cm_port(cm), .qkey = QKEY_OF_ITS_OWN};

    for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= state; attr.qp_state++)
        OK(ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state]));
}

static struct ibv_wc complete(void)
{
    struct ibv_wc done;

    while (ibv_poll_cq(cq, 1, &done) == 0)
        serve_for(1);
    EQUAL(done.status, IBV_WC_SUCCESS);
    return done;
}

static void post_receives(void)
{
    for (int i = 0; i < MANY; i++) {
        struct ibv_sge piece = {(uintptr_t)slots[i], sizeof slots[i], mr->lkey};
        struct ibv_recv_wr work = {.wr_id = (uint64_t)i, .sg_list = &piece, .num_sge = 1}, *bad;
        OK(ibv_post_recv(qp, &work, &bad));
    }
}

static void send_one(const wu_lane *lane, int number)
{
    struct ibv_sge piece = {(uintptr_t)slots[MANY], SIZE, mr->lkey};
    struct ibv_send_wr *bad, work = {.sg_list = &piece,
                                     .num_sge = 1,
                                     .opcode = IBV_WR_SEND,
                                     .wr.ud = {lane->ah, lane->remote_qpn, lane->remote_qkey}};

    payload_fill(slots[MANY], SIZE, seed_of(0, number));
    OK(ibv_post_send(lane->qp, &work, &bad));
    EQUAL(complete().opcode, IBV_WC_SEND);
}

/* Rank 0 only sends. Each rank's QP is in another state when it joins. */
CASE(join_and_hear, .start = JOINED)
{
    const wu_lane *lane;

    set_up();
    advance_to((enum ibv_qp_state)(me % 4));
    OK(wu_cm_join(cm, arguments[0], qp, me ? 0 : WU_SEND_ONLY, &lane));
    CHECK(lane->qp == qp && lane->cap.max_recv_wr >= MANY);
    post_receives();
    OK(wu_barrier(job));
    for (int i = 0; i < MANY; i++) {
        if (me == 0) {
            send_one(lane, i);
            continue;
        }
        struct ibv_wc done = complete();
        EQUAL(done.byte_len, GRH + SIZE);
        payload_check(slots[done.wr_id] + GRH, SIZE, seed_of(0, i));
    }
    OK(wu_barrier(job));
    EQUAL(ibv_poll_cq(cq, 1, &(struct ibv_wc){0}), 0);
    printf("MTU %d, Q_Key 0x%08x\n", 128 << lane->mtu, lane->remote_qkey);
    tear_down();
}

CASE(join_wrongly, .ranks = 1, .start = JOINED)
{
    const wu_lane *lane;

    set_up();
    struct ibv_qp *reliable = make_qp(IBV_QPT_RC);
    EQUAL(wu_cm_join(cm, arguments[0], reliable, 0, &lane), -EINVAL);
    CONTAINS(wu_error(), "IBV_QPT_UD");
    OK(ibv_destroy_qp(reliable));
    EQUAL(wu_cm_join(cm, arguments[0], NULL, 0, &lane), -EINVAL);
    EQUAL(wu_cm_join(NULL, arguments[0], qp, 0, &lane), -EINVAL);
    EQUAL(wu_cm_join(cm, NULL, qp, 0, &lane), -EINVAL);
    EQUAL(wu_cm_join(cm, arguments[0], qp, 2, &lane), -EINVAL);
    EQUAL(wu_cm_join(cm, "10.1.2.3", qp, 0, &lane), -EINVAL);
    CONTAINS(wu_error(), "not a multicast address");
    EQUAL(wu_cm_join(cm, "255:1:2", qp, 0, &lane), -EINVAL);
    CONTAINS(wu_error(), "16 bytes");
    CHECK(!lane);
    OK(wu_cm_join(cm, arguments[0], qp, 0, NULL));
    EQUAL(wu_cm_join(cm, arguments[0], qp, 0, &lane), -EALREADY);
    OK(wu_cm_join(cm, "ff15::1234", qp, 0, &lane));
    tear_down();
}

/* One QP, and a group for each argument. */
CASE(join_each, .ranks = 1, .start = JOINED)
{
    set_up();
    for (char **group = arguments; *group; group++) {
        int rc = wu_cm_join(cm, *group, qp, 0, NULL);
        if (rc < 0)
            printf("refused %s: %s\n", strerrorname_np(-rc), wu_error());
    }
    tear_down();
}
