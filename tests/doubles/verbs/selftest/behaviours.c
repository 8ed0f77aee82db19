/* What the double does for correct programs, and for those whose peers go away. */
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "selftest.h"

static bool readable(int fd, int ms)
{
    return poll(&(struct pollfd){fd, POLLIN, 0}, 1, ms) == 1;
}

/* Forks a process on host 2 that runs `prepare`, leaves a's work ready, and is then stopped. */
static pid_t stopped_neighbour(void (*prepare)(void))
{
    struct end *told =
        mmap(NULL, sizeof a, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t child = fork();
    if (!child) {
        open_end(&b, "2");
        prepare();
        *told = a;
        raise(SIGSTOP);
        _exit(strcmp(b.memory, "sent") != 0 || completion(&b).byte_len != 8);
    }
    int status;
    MUST(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
    a = *told;
    return child;
}

static int end_with(pid_t child, int signal)
{
    int status;
    MUST(!kill(child, signal) && waitpid(child, &status, 0) == child);
    /* Two commands later, the fabric has noticed. */
    MUST(!ibv_dealloc_pd(ibv_alloc_pd(a.context)));
    return status;
}

static void be_a_target(void)
{
    introduce();
    advance(&b, IBV_QPS_RTR);
    receive(&b, 8);
    aim(IBV_WR_RDMA_WRITE);
}

static void make_the_receive_qp(void)
{
    open_xrc(&b, "domain");
    make_qp(&b, IBV_QPT_XRC_RECV);
    be_a_target();
    a.wr.opcode = IBV_WR_SEND;
}

static enum ibv_wc_status perform(enum ibv_wr_opcode opcode)
{
    a.wr.opcode = opcode;
    post(&a);
    return completion(&a).status;
}

BEHAVIOUR(a_stopped_process_is_written_read_and_sent_to)
{
    pid_t child = stopped_neighbour(be_a_target);
    advance(&a, IBV_QPS_RTS);
    a.sge.length = MEMORY;
    for (int i = 0; i < MEMORY; i++)
        a.memory[i] = (char)(i % 101);
    MUST(perform(IBV_WR_RDMA_WRITE) == IBV_WC_SUCCESS);
    memset(a.memory, 0, MEMORY);
    MUST(perform(IBV_WR_RDMA_READ) == IBV_WC_SUCCESS);
    for (int i = 0; i < MEMORY; i++)
        MUST(a.memory[i] == i % 101);
    a.sge = (struct ibv_sge){(uintptr_t) "sent\0\0\0", 8, 0};
    a.wr.send_flags |= IBV_SEND_INLINE;
    MUST(perform(IBV_WR_SEND) == IBV_WC_SUCCESS);
    MUST(end_with(child, SIGCONT) == 0);
}

BEHAVIOUR(a_send_to_the_dead_fails_and_the_rest_flush)
{
    pid_t child = stopped_neighbour(be_a_target);
    advance(&a, IBV_QPS_RTS);
    end_with(child, SIGKILL);
    MUST(perform(IBV_WR_SEND) == IBV_WC_RETRY_EXC_ERR);
    MUST(perform(IBV_WR_SEND) == IBV_WC_WR_FLUSH_ERR);
    for (int i = 0; i < 2; i++) {
        receive(&a, 8);
        MUST(completion(&a).status == IBV_WC_WR_FLUSH_ERR);
    }
}

BEHAVIOUR(a_receive_qp_outlives_its_maker_but_not_a_send_to_it)
{
    make_qp(&a, IBV_QPT_XRC_SEND);
    pid_t maker = stopped_neighbour(make_the_receive_qp);
    uint32_t makers_srq = a.wr.qp_type.xrc.remote_srqn;
    advance(&a, IBV_QPS_RTS);
    open_xrc(&b, "domain");
    MUST(b.qp = open_qp(&b, a.attr.dest_qp_num));
    end_with(maker, SIGKILL);
    MUST(transfer() == IBV_WC_SUCCESS && completion(&b).qp_num == b.qp->qp_num);

    uint32_t living_srq = a.wr.qp_type.xrc.remote_srqn;
    a.wr.qp_type.xrc.remote_srqn = makers_srq;
    MUST(perform(IBV_WR_SEND) == IBV_WC_REM_INV_REQ_ERR);
    a.wr.qp_type.xrc.remote_srqn = living_srq;
    MUST(transfer() == IBV_WC_WR_FLUSH_ERR);
}

BEHAVIOUR(a_receive_qp_that_nobody_opened_dies_with_its_maker)
{
    make_qp(&a, IBV_QPT_XRC_SEND);
    pid_t maker = stopped_neighbour(make_the_receive_qp);
    advance(&a, IBV_QPS_RTS);
    open_xrc(&b, "domain");
    end_with(maker, SIGKILL);
    MUST(!open_qp(&b, a.attr.dest_qp_num));
    MUST(transfer() == IBV_WC_RETRY_EXC_ERR);
}

BEHAVIOUR(a_receive_qp_opens_only_in_its_own_domain)
{
    connect_xrc();
    open_xrc(&b, "other");
    MUST(!open_qp(&b, b.qp->qp_num));
}

BEHAVIOUR(a_withdrawn_rkey_is_an_error_at_both_ends)
{
    connect_ends();
    aim(IBV_WR_RDMA_WRITE);
    MUST(!ibv_dereg_mr(b.mr));
    MUST(perform(IBV_WR_RDMA_WRITE) == IBV_WC_REM_ACCESS_ERR);
    struct ibv_async_event event;
    MUST(readable(b.context->async_fd, -1) && !ibv_get_async_event(b.context, &event));
    MUST(event.event_type == IBV_EVENT_QP_ACCESS_ERR && event.element.qp == b.qp);
}

BEHAVIOUR(a_channel_wakes_once_for_each_arming)
{
    connect_ends();
    transfer();
    MUST(!ibv_req_notify_cq(b.cq, 0) && !readable(b.channel->fd, 0));
    transfer();
    MUST(readable(b.channel->fd, 0) && !ibv_get_cq_event(b.channel, &b.cq, &(void *){0}));
    transfer();
    MUST(!readable(b.channel->fd, 0));
}

BEHAVIOUR(a_signalled_send_frees_the_slots_before_it)
{
    connect_ends();
    aim(IBV_WR_RDMA_WRITE);
    for (int i = 1; i <= 3 * DEPTH; i++) {
        a.wr.wr_id = (uint64_t)i;
        a.wr.send_flags = i % DEPTH ? 0 : IBV_SEND_SIGNALED;
        post(&a);
        MUST(i % DEPTH || completion(&a).wr_id == a.wr.wr_id);
    }
}

BEHAVIOUR(a_datagram_is_dropped_or_lands_after_the_grh)
{
    connect_datagrams();
    MUST(perform(IBV_WR_SEND) == IBV_WC_SUCCESS);
    memcpy(a.memory, "second", sizeof "second");
    transfer();
    struct ibv_wc wc = completion(&b);
    MUST(wc.byte_len == 48 && wc.slid == a.lid && wc.src_qp == a.qp->qp_num);
    MUST(!strcmp(b.memory + 40, "second"));
}

BEHAVIOUR(a_send_may_be_allowed_to_wait_for_a_receive)
{
    option("ALLOW", "rnr");
    open_end(&a, "1");
    a.attr.rnr_retry = 7;
    connect_ends();
    MUST(!ibv_req_notify_cq(a.cq, 0));
    post(&a);
    MUST(!readable(a.channel->fd, 20));
    receive(&b, 8);
    MUST(completion(&a).status == IBV_WC_SUCCESS);
}

BEHAVIOUR(a_send_may_be_allowed_to_wait_for_its_peer_to_connect)
{
    option("ALLOW", "early");
    open_end(&a, "1");
    introduce();
    advance(&a, IBV_QPS_RTS);
    advance(&b, IBV_QPS_INIT);
    receive(&b, 8);
    MUST(!ibv_req_notify_cq(a.cq, 0));
    post(&a);
    MUST(!readable(a.channel->fd, 20));
    advance(&b, IBV_QPS_RTR);
    MUST(completion(&a).status == IBV_WC_SUCCESS);
}

BEHAVIOUR(islands_do_not_hear_each_other)
{
    option("ISLAND", "1");
    open_end(&b, "3");
    connect_ends();
    MUST(transfer() == IBV_WC_RETRY_EXC_ERR);
}

BEHAVIOUR(registration_needs_pages_and_stays_within_the_limit)
{
    MUST(!mprotect(b.memory, MEMORY, PROT_READ));
    MUST(!ibv_reg_mr(b.pd, b.memory, MEMORY, ALL_ACCESS) && errno == EFAULT);
    option("MEMLOCK", "3000000");
    MUST(!ibv_reg_mr(a.pd, a.memory, MEMORY, 0) && errno == ENOMEM);
    MUST(!ibv_dereg_mr(a.mr) && ibv_reg_mr(a.pd, a.memory, MEMORY, 0));
}
