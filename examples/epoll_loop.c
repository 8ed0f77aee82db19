/* Drives a job from the program's own epoll loop, beside a timer. On each tick a rank sends to the
 * next. Try: wireup run -n 4 ./epoll_loop */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>
#include <wireup/wireup.h>

enum { TICKS = 5, TICK_NS = 10 * 1000 * 1000, BATCH = 16 };

struct node {
    wu_job *job;
    int out[TICKS], in[TICKS];
    int ticks, ended;
};

static void check(int rc)
{
    if (rc < 0) {
        fprintf(stderr, "epoll_loop: %s\n", wu_error());
        exit(1);
    }
}

static int check_system(int rc)
{
    if (rc < 0) {
        perror("epoll_loop");
        exit(1);
    }
    return rc;
}

static void on_tick(struct node *node)
{
    int rank = wu_rank(node->job), size = wu_size(node->job), tick = node->ticks++;
    wu_request *request;

    node->out[tick] = tick;
    check(wu_isend(node->job, (rank + 1) % size, tick, &node->out[tick], sizeof(int), &request));
    wu_detach(request, NULL);
    check(wu_irecv(node->job, (rank + size - 1) % size, tick, &node->in[tick], sizeof(int),
                   &request));
    wu_detach(request, &node->in[tick]);
}

static void on_job(struct node *node)
{
    wu_status ended[BATCH];
    int count = wu_poll(node->job, ended, BATCH, 0);
    check(count);
    for (int i = 0; i < count; i++, node->ended++) {
        const int *tick = ended[i].context;
        check(ended[i].error);
        if (tick)
            printf("rank %d got tick %d from rank %d\n", wu_rank(node->job), *tick, ended[i].rank);
    }
}

static void watch(int epoll, int fd)
{
    struct epoll_event event = {.events = EPOLLIN, .data.fd = fd};
    check_system(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event));
}

int main(void)
{
    struct node node = {0};
    check(wu_join(NULL, &node.job));

    int epoll = check_system(epoll_create1(EPOLL_CLOEXEC));
    int timer = check_system(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
    struct itimerspec period = {.it_value.tv_nsec = TICK_NS, .it_interval.tv_nsec = TICK_NS};
    check_system(timerfd_settime(timer, 0, &period, NULL));
    watch(epoll, timer);
    watch(epoll, wu_fd(node.job));

    while (node.ended < 2 * TICKS) {
        /* Sleep only if wu_arm allows it: work that is ready already would not wake us. */
        int armed = wu_arm(node.job);
        if (armed != -EAGAIN)
            check(armed);
        struct epoll_event event;
        if (epoll_wait(epoll, &event, 1, armed == 0 ? -1 : 0) < 0 && errno != EINTR)
            check_system(-1);

        uint64_t expirations;
        if (read(timer, &expirations, sizeof expirations) > 0 && node.ticks < TICKS)
            on_tick(&node);
        on_job(&node);
    }
    check(wu_leave(node.job));
    return 0;
}
