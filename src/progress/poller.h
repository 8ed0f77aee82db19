/* Descriptors and timers behind one epoll set. */
#ifndef WIREUP_PROGRESS_POLLER_H
#define WIREUP_PROGRESS_POLLER_H

#include "util/clock.h"
#include "util/list.h"

#include <sys/epoll.h>

enum { POLLER_BATCH = 64 };

/* A descriptor that the poller watches. */
struct watch {
    int fd;
    uint32_t events;
    void (*ready)(struct watch *watch, uint32_t events);
};

/* All zeros is a stopped timer. */
struct timer {
    struct list link;
    int64_t due;
    void (*fire)(struct timer *timer);
};

struct poller {
    int fd;
    struct list timers; /* soonest first */
    struct watch alarm; /* a timerfd, so that `fd` is readable when a timer is due */
    int64_t alarm_due;
    struct watch *outside; /* see poller_take_outside */
    int batch_size;
    struct epoll_event batch[POLLER_BATCH]; /* the events being dispatched */
};

int poller_open(struct poller *poller);
void poller_close(struct poller *poller);

/* Level-triggered. On failure watch->fd is -1, and `fd` is still the caller's. */
int poller_add(struct poller *poller, struct watch *watch, int fd, uint32_t events,
               void (*ready)(struct watch *, uint32_t));
void poller_change(struct poller *poller, struct watch *watch, uint32_t events);

/* Takes a descriptor that its owner keeps reading anyway out of the epoll set, since the kernel
 * wakes that set for each packet. poller_run still reports it, but it ends no sleep. It does
 * nothing while another descriptor is outside. */
void poller_take_outside(struct poller *poller, struct watch *watch);

/* Returns it to the set, if it is outside. On failure it stays outside. */
int poller_put_back(struct poller *poller, struct watch *watch);

/* Stops watching, and returns the descriptor, or -1 if there was none. Safe in any callback. */
int poller_remove(struct poller *poller, struct watch *watch);

/* Move a descriptor to another watch, more cheaply than removing and adding it. The first call
 * returns it. The second must follow before the callback returns, and `events` must not be 0. */
int poller_release(struct poller *poller, struct watch *watch);
void poller_adopt(struct poller *poller, struct watch *watch, int fd, uint32_t events,
                  void (*ready)(struct watch *, uint32_t));

/* As poller_remove, and closes the descriptor. */
void poller_discard(struct poller *poller, struct watch *watch);

/* Replaces any earlier start. A timer fires only after the descriptors have been looked at since
 * it came due, so a process that was stopped sees what arrived meanwhile before it times out. */
void timer_start(struct poller *poller, struct timer *timer, int64_t delay,
                 void (*fire)(struct timer *));
void timer_stop(struct timer *timer);
bool timer_running(const struct timer *timer);

/* Waits until something is ready, a timer is due or `deadline` (0: not at all), and runs the
 * callbacks. Returns how many ran, which may be 0 before the deadline. Not reentrant. */
int poller_run(struct poller *poller, int64_t deadline);

/* The sleep of poller_run in three steps, of which the second touches nothing that changes. It
 * returns how many of POLLER_BATCH `events` it has filled, or -1. Events that are kept are
 * dispatched by the next poller_run. Those that are dropped come again. */
int poller_timeout_ms(const struct poller *poller, int64_t deadline);
int poller_sleep(const struct poller *poller, struct epoll_event *events, int timeout_ms);
void poller_keep_events(struct poller *poller, const struct epoll_event *events, int count);

/* For a caller that sleeps on poller->fd itself: makes it readable when the next timer is due. */
void poller_arm(struct poller *poller);

#endif
