/* Passes a token round all ranks with the program's own PD, CQ and ibv_post_send. wireup only
 * connects the QPs, on InfiniBand, RoCE or iWARP. Try: wireup run --hosts n1,n2,n3 ./verbs_ring */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wireup/verbs.h>

static wu_job *job;
static wu_cm *cm;
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_mr *mr;
static int token, previous, next;

static void require(int condition, const char *why)
{
    if (!condition) {
        fprintf(stderr, "verbs_ring: %s\n", why ? why : strerror(errno));
        exit(1);
    }
}

static void check(int rc)
{
    require(rc >= 0, wu_error());
}

static int describe(void *arg, int rank, unsigned lane, wu_lane_attr *attr)
{
    (void)arg, (void)rank, (void)lane;
    attr->pd = pd;
    attr->send_cq = attr->recv_cq = cq;
    return 0;
}

/* The peer cannot send before this returns, so its message always finds a receive. */
static int prepare(void *arg, int rank, void *hello)
{
    (void)arg, (void)hello;
    struct ibv_sge sge = {(uintptr_t)&token, sizeof token, mr->lkey};
    struct ibv_recv_wr wr = {.sg_list = &sge, .num_sge = 1}, *bad;
    return rank == previous ? -ibv_post_recv(wu_cm_lane(cm, rank, 0)->qp, &wr, &bad) : 0;
}

/* Handshakes advance only inside calls on the job, so every loop of ours makes one. */
static void await_completion(void)
{
    struct ibv_wc wc;
    int count;
    while ((count = ibv_poll_cq(cq, 1, &wc)) == 0) {
        require(wu_cm_lane(cm, next, 0) && wu_cm_lane(cm, previous, 0), "a neighbour has gone");
        check(wu_poll(job, NULL, 0, 1));
    }
    require(count == 1, "cannot poll the CQ");
    require(wc.status == IBV_WC_SUCCESS, ibv_wc_status_str(wc.status));
}

static void pass_token(void)
{
    token++;
    struct ibv_sge sge = {(uintptr_t)&token, sizeof token, mr->lkey};
    struct ibv_send_wr wr = {
        .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
    struct ibv_send_wr *bad;
    const wu_lane *lane = wu_cm_lane(cm, next, 0);
    require(lane && ibv_post_send(lane->qp, &wr, &bad) == 0, "cannot send");
    await_completion();
}

int main(void)
{
    check(wu_join(NULL, &job));
    int rank = wu_rank(job), size = wu_size(job);
    require(size > 1, "start at least 2 ranks");
    previous = (rank + size - 1) % size;
    next = (rank + 1) % size;

    check(wu_cm_open(job, "ring", NULL, &cm));
    require((pd = ibv_alloc_pd(wu_cm_context(cm))) != NULL, NULL);
    require((cq = ibv_create_cq(wu_cm_context(cm), 4, NULL, NULL, 0)) != NULL, NULL);
    require((mr = ibv_reg_mr(pd, &token, sizeof token, IBV_ACCESS_LOCAL_WRITE)) != NULL, NULL);
    check(wu_cm_start(cm, &(wu_cm_client){sizeof(wu_cm_client), .lanes = 1, .describe = describe,
                                          .prepare = prepare}));

    wu_request *requests[2];
    check(wu_cm_connect(cm, next, &requests[0]));
    check(wu_cm_connect(cm, previous, &requests[1]));
    check(wu_wait(&requests[0], NULL, WU_FOREVER));
    check(wu_wait(&requests[1], NULL, WU_FOREVER));

    if (rank > 0)
        await_completion();
    pass_token();
    if (rank == 0) {
        await_completion();
        printf("the token passed %d of %d ranks over %s, connected by %s\n", token, size,
               wu_cm_info(cm, next, "device"), wu_cm_info(cm, next, "method"));
    }
    check(wu_barrier(job));

    wu_cm_close(cm);
    ibv_dereg_mr(mr);
    ibv_destroy_cq(cq);
    ibv_dealloc_pd(pd);
    check(wu_leave(job));
    return 0;
}
