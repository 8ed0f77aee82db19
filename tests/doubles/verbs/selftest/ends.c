/* Sets up the two ends, correctly unless a test has meddled, and runs one test. */
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>

#include "selftest.h"

struct end a, b;
static struct test *tests;

void test_register(struct test *test)
{
    test->next = tests;
    tests = test;
}

void option(const char *name, const char *value)
{
    char variable[64];
    snprintf(variable, sizeof variable, "VERBS_DOUBLE_%s", name);
    setenv(variable, value, 1);
}

void make_qp(struct end *end, enum ibv_qp_type type)
{
    struct ibv_qp_init_attr_ex attr = {.send_cq = end->cq,
                                       .recv_cq = end->cq,
                                       .cap = {DEPTH, DEPTH, 1, 1, INLINE},
                                       .qp_type = type,
                                       .comp_mask = type == IBV_QPT_XRC_RECV ? IBV_QP_INIT_ATTR_XRCD
                                                                             : IBV_QP_INIT_ATTR_PD,
                                       .pd = end->pd,
                                       .xrcd = end->xrcd};
    MUST(end->qp = ibv_create_qp_ex(end->context, &attr));
}

void open_end(struct end *end, const char *host)
{
    option("HOST", host);
    struct ibv_device **devices = ibv_get_device_list(NULL);
    MUST(devices && devices[0]);
    *end = (struct end){.context = ibv_open_device(devices[0])};
    ibv_free_device_list(devices);
    struct ibv_port_attr port;
    MUST(end->context && !ibv_query_port(end->context, 1, &port));
    end->lid = port.lid;
    end->memory = mmap(NULL, MEMORY, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MUST(end->pd = ibv_alloc_pd(end->context));
    MUST(end->channel = ibv_create_comp_channel(end->context));
    MUST(end->cq = ibv_create_cq(end->context, DEPTH, NULL, end->channel, 0));
    MUST(end->mr = ibv_reg_mr(end->pd, end->memory, MEMORY, ALL_ACCESS));
    make_qp(end, IBV_QPT_RC);
    end->sge = (struct ibv_sge){(uintptr_t)end->memory, 8, end->mr->lkey};
    end->wr = (struct ibv_send_wr){
        .sg_list = &end->sge, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
    end->attr = (struct ibv_qp_attr){.path_mtu = IBV_MTU_1024,
                                     .qkey = 7,
                                     .qp_access_flags = ALL_ACCESS,
                                     .ah_attr.port_num = 1,
                                     .max_rd_atomic = 1,
                                     .max_dest_rd_atomic = 1,
                                     .port_num = 1,
                                     .timeout = 8,
                                     .retry_cnt = 6};
}

void open_xrc(struct end *end, const char *file)
{
    struct ibv_xrcd_init_attr domain = {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
                                        open(file, O_RDONLY | O_CREAT, 0600), O_CREAT};
    MUST(end->xrcd = ibv_open_xrcd(end->context, &domain));
    struct ibv_srq_init_attr_ex attr = {.attr = {DEPTH, 1, 0},
                                        .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
                                                     IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
                                        .srq_type = IBV_SRQT_XRC,
                                        .pd = end->pd,
                                        .xrcd = end->xrcd,
                                        .cq = end->cq};
    MUST(end->srq = ibv_create_srq_ex(end->context, &attr));
    MUST(!ibv_get_srq_num(end->srq, &a.wr.qp_type.xrc.remote_srqn));
}

struct ibv_qp *open_qp(const struct end *end, uint32_t number)
{
    struct ibv_qp_open_attr attr = {.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD |
                                                 IBV_QP_OPEN_ATTR_TYPE,
                                    .qp_num = number,
                                    .xrcd = end->xrcd,
                                    .qp_type = IBV_QPT_XRC_RECV};
    return ibv_open_qp(end->context, &attr);
}

void introduce(void)
{
    a.attr.dest_qp_num = b.qp->qp_num;
    a.attr.ah_attr.dlid = b.lid;
    b.attr.dest_qp_num = a.qp->qp_num;
    b.attr.ah_attr.dlid = a.lid;
}

static int mask_for(enum ibv_qp_type type, enum ibv_qp_state to)
{
    if (to == IBV_QPS_INIT)
        return type == IBV_QPT_UD ? TO_INIT ^ IBV_QP_ACCESS_FLAGS ^ IBV_QP_QKEY : TO_INIT;
    if (type == IBV_QPT_UD)
        return to == IBV_QPS_RTS ? IBV_QP_SQ_PSN : 0;
    if (to == IBV_QPS_RTR)
        return IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
               (type == IBV_QPT_XRC_SEND ? 0 : IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    return IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
           IBV_QP_MAX_QP_RD_ATOMIC;
}

void advance(struct end *end, enum ibv_qp_state to)
{
    while (end->qp->state < to) {
        end->attr.qp_state = end->qp->state + 1;
        int mask = IBV_QP_STATE | mask_for(end->qp->qp_type, end->attr.qp_state);
        MUST(!ibv_modify_qp(end->qp, &end->attr, mask));
    }
}

void connect_ends(void)
{
    if (!a.attr.dest_qp_num)
        introduce();
    advance(&a, IBV_QPS_RTS);
    advance(&b, IBV_QPS_RTR);
}

void connect_datagrams(void)
{
    make_qp(&a, IBV_QPT_UD);
    make_qp(&b, IBV_QPT_UD);
    connect_ends();
    MUST(a.wr.wr.ud.ah = ibv_create_ah(a.pd, &a.attr.ah_attr));
    a.wr.wr.ud.remote_qpn = b.qp->qp_num;
    a.wr.wr.ud.remote_qkey = b.attr.qkey;
}

void connect_xrc(void)
{
    open_xrc(&b, "domain");
    make_qp(&a, IBV_QPT_XRC_SEND);
    make_qp(&b, IBV_QPT_XRC_RECV);
    connect_ends();
}

void post(struct end *end)
{
    struct ibv_send_wr *bad;
    MUST(!ibv_post_send(end->qp, &end->wr, &bad));
}

void aim(enum ibv_wr_opcode opcode)
{
    a.wr.opcode = opcode;
    a.wr.wr.rdma.remote_addr = (uintptr_t)b.memory;
    a.wr.wr.rdma.rkey = b.mr->rkey;
}

void receive(struct end *end, uint32_t size)
{
    struct ibv_sge sge = {(uintptr_t)end->memory, size, end->mr->lkey};
    struct ibv_recv_wr wr = {.wr_id = size, .sg_list = &sge, .num_sge = 1}, *bad;
    MUST(!(end->srq ? ibv_post_srq_recv(end->srq, &wr, &bad) : ibv_post_recv(end->qp, &wr, &bad)));
}

struct ibv_wc completion(const struct end *end)
{
    struct ibv_wc wc;
    while (!ibv_poll_cq(end->cq, 1, &wc))
        sched_yield();
    return wc;
}

enum ibv_wc_status transfer(void)
{
    receive(&b, MEMORY);
    post(&a);
    return completion(&a).status;
}

int main(int argc, char **argv)
{
    for (struct test *test = tests; test; test = test->next) {
        if (argc < 2) {
            printf("%s %s\n", test->name, test->complaint);
        } else if (!strcmp(argv[1], test->name)) {
            open_end(&a, "1");
            open_end(&b, "2");
            test->run();
            return 0;
        }
    }
    return argc >= 2;
}
