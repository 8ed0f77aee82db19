/* The descriptor on which a program's own event loop sleeps.
 *
 * The poller's descriptor would not do: another thread may handle what made it readable before the
 * loop has seen that. So that thread also signals an eventfd, and the loop gets an epoll set of the
 * two. */
#include "progress/waiters.h"

#include <sys/eventfd.h>

static bool add_input(int set, int fd)
{
    return epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}) == 0;
}

int worker_fd(struct worker *worker)
{
    int *set = &worker->event_loop.fd, *news = &worker->event_loop.news_fd;

    if (*set >= 0)
        return *set;
    /* The program may have armed it already, and been told of news. */
    if ((*news = FD_OPEN(eventfd(worker->event_loop.was_told, EFD_CLOEXEC | EFD_NONBLOCK))) >= 0 &&
        (*set = FD_OPEN(epoll_create1(EPOLL_CLOEXEC))) >= 0 && add_input(*set, *news) &&
        add_input(*set, worker->poller.fd))
        return *set;
    int rc = fail_errno("cannot create a descriptor for the event loop");
    event_loop_close(worker);
    return rc;
}

void event_loop_close(struct worker *worker)
{
    fd_close(&worker->event_loop.fd);
    fd_close(&worker->event_loop.news_fd);
}

bool worker_arm(struct worker *worker)
{
    if (worker->event_loop.was_told && worker->event_loop.news_fd >= 0)
        eventfd_read(worker->event_loop.news_fd, &(eventfd_t){0});
    worker->event_loop.was_told = false;

    bool is_quiet = worker_arm_poller(worker);
    worker->event_loop.sleeper = is_quiet ? thread_pointer() : 0;
    return is_quiet;
}

/* Signals under the lock, so that worker_arm cannot come between `was_told` and the signal. */
void event_loop_tell(struct worker *worker)
{
    uintptr_t sleeper = worker->event_loop.sleeper;

    if (worker->has_news && sleeper && sleeper != thread_pointer()) {
        worker->event_loop.sleeper = 0;
        worker->event_loop.was_told = true;
        if (worker->event_loop.news_fd >= 0)
            eventfd_write(worker->event_loop.news_fd, 1);
    }
    worker->has_news = false;
}
