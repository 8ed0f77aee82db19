/* Descriptors and timers behind one epoll set. */
#include "progress/poller.h"

#include "util/error.h"
#include "util/fd.h"

#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/timerfd.h>

enum { BATCHES_BEFORE_TIMERS = 64 };

static void set_alarm(struct poller *poller, int64_t due)
{
    struct itimerspec when = {0};

    if (due != NEVER)
        when.it_value = (struct timespec){.tv_sec = due / SECOND, .tv_nsec = due % SECOND};
    poller->alarm_due = due;
    timerfd_settime(poller->alarm.fd, TFD_TIMER_ABSTIME, &when, NULL);
}

static void on_alarm(struct watch *watch, uint32_t events)
{
    (void)events;
    set_alarm(container_of(watch, struct poller, alarm), NEVER);
}

int poller_open(struct poller *poller)
{
    *poller = (struct poller){.alarm.fd = -1, .alarm_due = NEVER};
    list_init(&poller->timers);
    poller->fd = FD_OPEN(epoll_create1(EPOLL_CLOEXEC));
    if (poller->fd < 0)
        return fail_errno("cannot create an epoll set");

    int fd = FD_OPEN(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
    int rc = fd < 0 ? fail_errno("cannot create a timer")
                    : poller_add(poller, &poller->alarm, fd, EPOLLIN, on_alarm);
    if (rc < 0) {
        fd_close(&fd);
        fd_close(&poller->fd);
    }
    return rc;
}

void poller_close(struct poller *poller)
{
    fd_close(&poller->alarm.fd);
    fd_close(&poller->fd);
}

static int add_to_set(struct poller *poller, struct watch *watch, int fd)
{
    struct epoll_event event = {.events = watch->events, .data.ptr = watch};

    if (epoll_ctl(poller->fd, EPOLL_CTL_ADD, fd, &event) < 0)
        return fail_errno("cannot add a descriptor to an epoll set");
    watch->fd = fd;
    return 0;
}

int poller_add(struct poller *poller, struct watch *watch, int fd, uint32_t events,
               void (*ready)(struct watch *, uint32_t))
{
    *watch = (struct watch){.fd = -1, .events = events, .ready = ready};
    return add_to_set(poller, watch, fd);
}

void poller_change(struct poller *poller, struct watch *watch, uint32_t events)
{
    struct epoll_event event = {.events = events, .data.ptr = watch};

    if (watch->events == events || watch->fd < 0)
        return;
    watch->events = events;
    epoll_ctl(poller->fd, EPOLL_CTL_MOD, watch->fd, &event); /* allocates nothing: cannot fail */
}

void poller_take_outside(struct poller *poller, struct watch *watch)
{
    if (!poller->outside && watch->fd >= 0 &&
        epoll_ctl(poller->fd, EPOLL_CTL_DEL, watch->fd, NULL) == 0)
        poller->outside = watch;
}

int poller_put_back(struct poller *poller, struct watch *watch)
{
    if (poller->outside != watch)
        return 0;
    int rc = add_to_set(poller, watch, watch->fd);
    if (rc == 0)
        poller->outside = NULL;
    return rc;
}

int poller_release(struct poller *poller, struct watch *watch)
{
    int fd = watch->fd;

    for (int i = 0; i < poller->batch_size; i++)
        if (poller->batch[i].data.ptr == watch)
            poller->batch[i].data.ptr = NULL;
    if (poller->outside == watch)
        poller->outside = NULL;
    watch->fd = -1;
    return fd;
}

void poller_adopt(struct poller *poller, struct watch *watch, int fd, uint32_t events,
                  void (*ready)(struct watch *, uint32_t))
{
    *watch = (struct watch){.fd = fd, .ready = ready};
    poller_change(poller, watch, events);
}

int poller_remove(struct poller *poller, struct watch *watch)
{
    if (watch->fd < 0)
        return -1;
    /* Closing would not do: a child between vfork and exec holds the same open file. */
    epoll_ctl(poller->fd, EPOLL_CTL_DEL, watch->fd, NULL);
    return poller_release(poller, watch);
}

void poller_discard(struct poller *poller, struct watch *watch)
{
    int fd = poller_remove(poller, watch);

    fd_close(&fd);
}

static int64_t due_of(const struct list *node)
{
    return container_of(node, struct timer, link)->due;
}

static int64_t next_due(const struct poller *poller)
{
    return list_empty(&poller->timers) ? NEVER : due_of(poller->timers.next);
}

void timer_start(struct poller *poller, struct timer *timer, int64_t delay,
                 void (*fire)(struct timer *))
{
    struct list *timers = &poller->timers, *before = timers;

    timer_stop(timer);
    timer->due = clock_after(later(delay, 0));
    timer->fire = fire;
    /* Timers of one length come in order, so the place is nearly always near one of the ends. */
    for (struct list *front = timers->next;
         before->prev != timers && due_of(before->prev) > timer->due; front = front->next)
        before = due_of(front) > timer->due ? front : before->prev;
    list_append(before, &timer->link);
}

bool timer_running(const struct timer *timer)
{
    return timer->link.next && list_linked(&timer->link);
}

void timer_stop(struct timer *timer)
{
    if (timer_running(timer))
        list_remove(&timer->link);
}

int poller_sleep(const struct poller *poller, struct epoll_event *events, int timeout_ms)
{
    return epoll_wait(poller->fd, events, POLLER_BATCH, timeout_ms);
}

void poller_keep_events(struct poller *poller, const struct epoll_event *events, int count)
{
    memcpy(poller->batch, events, (size_t)count * sizeof *events);
    poller->batch_size = count;
}

/* Returns how many descriptors were ready, or -1 if a signal came first. */
static int dispatch(struct poller *poller, int timeout_ms)
{
    if (!poller->batch_size)
        poller->batch_size = poller_sleep(poller, poller->batch, timeout_ms);

    int count = poller->batch_size;
    for (int i = 0; i < count; i++) {
        struct watch *watch = poller->batch[i].data.ptr;
        if (watch)
            watch->ready(watch, poller->batch[i].events);
    }
    poller->batch_size = 0;
    return count;
}

/* Returns whether it was ready. The events of poll and of epoll have the same bits. */
static NEVER_INLINE bool dispatch_outside(struct watch *watch)
{
    struct pollfd asked = {.fd = watch->fd, .events = (short)watch->events};

    if (poll(&asked, 1, 0) <= 0)
        return false;
    watch->ready(watch, (uint16_t)asked.revents);
    return true;
}

static int milliseconds_until(int64_t deadline, int64_t now)
{
    if (deadline == NEVER)
        return -1;
    return (int)earlier((later(deadline - now, 0) + MILLISECOND - 1) / MILLISECOND, INT_MAX);
}

int poller_timeout_ms(const struct poller *poller, int64_t deadline)
{
    return milliseconds_until(earlier(deadline, next_due(poller)), clock_now());
}

int poller_run(struct poller *poller, int64_t deadline)
{
    if (poller->batch_size) /* those events are older than any timer that is due */
        return dispatch(poller, 0);
    /* A receive often runs the poller, so with no wait and no timer it skips the clock. */
    int64_t before = deadline || !list_empty(&poller->timers) ? clock_now() : 0;
    int timeout_ms = deadline ? milliseconds_until(earlier(deadline, next_due(poller)), before) : 0;
    int count = dispatch(poller, timeout_ms);
    int ran = count;

    if (count < 0)
        return 0;
    if (poller->outside)
        ran += dispatch_outside(poller->outside);
    if (next_due(poller) > before)
        return ran;
    for (int i = 0; count == POLLER_BATCH && i < BATCHES_BEFORE_TIMERS; i++)
        count = dispatch(poller, 0);
    for (; next_due(poller) <= before; ran++) {
        struct timer *timer = container_of(list_pop(&poller->timers), struct timer, link);
        timer->fire(timer);
    }
    return ran;
}

void poller_arm(struct poller *poller)
{
    if (poller->alarm_due != next_due(poller))
        set_alarm(poller, next_due(poller));
}
