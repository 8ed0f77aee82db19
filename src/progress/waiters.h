/* The threads that wait on a worker, and which of them to wake. Private to this folder.
 *
 * One waiter is the driver: it spins, and sleeps in the poller. The others each sleep on a futex.
 * Whoever releases the lock tests their conditions, and wakes those that hold. If the driver has
 * gone, it wakes one more to take its place. */
#ifndef WIREUP_PROGRESS_WAITERS_H
#define WIREUP_PROGRESS_WAITERS_H

#include "progress/worker.h"

struct waiter {
    struct list link; /* in the worker's `waiters` */
    bool (*is_met)(void *arg);
    void *arg;
    int64_t deadline;
    bool is_interruptible, is_interrupted; /* by worker_interrupt */
    bool must_test;                        /* another thread may have changed its condition */
    _Atomic uint32_t is_asleep;            /* the futex */
};

/* Releases the lock in the middle of a call, and wakes whoever needs that. */
struct lock_pause waiters_let_in(struct worker *worker);

/* Sleeps without the lock, until another thread wakes this waiter or its deadline comes. */
void waiter_sleep(struct worker *worker, struct waiter *waiter);

/* Applies a worker_interrupt that is pending, if there is a waiter that it can end. */
void waiters_take_interrupt(struct worker *worker);

/* Whether this waiter should let the others in, though it has work to do. */
bool waiters_are_held_up(struct worker *worker, const struct waiter *waiter);

/* Clears `has_event`, and returns it. */
static inline bool worker_take_event(struct worker *worker)
{
    if (!worker->has_event)
        return false;
    worker->has_event = false;
    worker->must_test_waiters = true;
    return true;
}

/* ---- The rest of this folder ---- */

/* Returns whether anything moved. */
bool worker_pass(struct worker *worker);

/* False if a source has work now. */
bool worker_arm_sources(struct worker *worker);

/* Makes poller.fd readable when there is work. False if there is some now. */
bool worker_arm_poller(struct worker *worker);

/* Wakes the program's event loop, if it sleeps and there is news for it. */
void event_loop_tell(struct worker *worker);

/* For a thread that is about to release the lock: the eventfd that it must then signal to wake the
 * progress thread, or -1. */
int background_to_wake(struct worker *worker);

bool background_is_caller(const struct worker *worker);
void event_loop_close(struct worker *worker);

#endif
