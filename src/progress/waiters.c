/* Releases the worker's lock, and wakes the threads that have reason to run. */
#include "progress/waiters.h"

#include <sys/eventfd.h>

enum { WAKES_DEFERRED_MAX = 16 };

/* A thread that is woken before the lock is free would only go back to sleep on that. */
struct wakes {
    int count;
    _Atomic uint32_t *futexes[WAKES_DEFERRED_MAX];
};

static struct waiter *waiter_at(struct list *node)
{
    return container_of(node, struct waiter, link);
}

static void wake(struct worker *worker, struct wakes *wakes, struct waiter *waiter)
{
    worker->awake_waiters++;
    waiter->is_asleep = false;
    if (wakes->count < WAKES_DEFERRED_MAX)
        wakes->futexes[wakes->count++] = &waiter->is_asleep;
    else
        futex_wake(&waiter->is_asleep);
}

static void choose_by_condition(struct worker *worker, struct wakes *wakes)
{
    worker->tests_for_others = true;
    /* A condition may itself end a request. */
    while (worker_take_event(worker) || worker->must_test_waiters) {
        worker->must_test_waiters = false;
        list_each(node, &worker->waiters) {
            struct waiter *waiter = waiter_at(node);
            if (!waiter->is_asleep)
                waiter->must_test = true;
            else if (waiter->is_interrupted || waiter->is_met(waiter->arg))
                wake(worker, wakes, waiter);
        }
    }
    worker->tests_for_others = false;
}

/* A waiter that is awake either drives, or releases the lock in its turn and comes here. */
static bool needs_driver(const struct worker *worker)
{
    return !list_empty(&worker->waiters) && !worker->awake_waiters;
}

/* Any call may have disarmed a source, put off a send or started a timer. */
static int driver_to_wake(struct worker *worker)
{
    if (!worker->driver_is_asleep || worker->driver_was_woken)
        return -1;
    worker->driver_was_woken = true;
    return worker->wakeup.fd;
}

static NEVER_INLINE void release_and_wake(struct worker *worker, bool is_by_driver)
{
    struct wakes wakes;

    wakes.count = 0;
    waiters_take_interrupt(worker);
    choose_by_condition(worker, &wakes);
    if (needs_driver(worker))
        wake(worker, &wakes, waiter_at(worker->waiters.prev));
    event_loop_tell(worker);
    const int eventfds[] = {is_by_driver ? -1 : driver_to_wake(worker), background_to_wake(worker)};
    lock_release(&worker->lock);
    for (int i = 0; i < wakes.count; i++)
        futex_wake(wakes.futexes[i]);
    for (size_t i = 0; i < COUNT_OF(eventfds); i++)
        if (eventfds[i] >= 0)
            eventfd_write(eventfds[i], 1);
}

/* Lets most calls do without release_and_wake. A pending interrupt is the driver's to notice. */
static bool may_need_to_wake(const struct worker *worker)
{
    return (!list_empty(&worker->waiters) &&
            (worker->has_event || worker->must_test_waiters || !worker->awake_waiters ||
             worker->driver_is_asleep)) ||
           worker->event_loop.sleeper || worker->background;
}

struct worker *worker_lock_slowly(struct worker *worker)
{
    if (!worker || !lock_acquire(&worker->lock))
        return NULL;
    worker->has_news = true;
    return worker;
}

void worker_unlock_slowly(struct worker *worker)
{
    if (!lock_is_last_shared_hold(&worker->lock)) {
        lock_release(&worker->lock);
        return;
    }
    worker->has_news = true;
    if (UNLIKELY(may_need_to_wake(worker)))
        release_and_wake(worker, false);
    else
        lock_release(&worker->lock);
}

bool worker_has_other_user(const struct worker *worker)
{
    pid_t thread = worker->last_user;

    return thread && thread != thread_id() && thread_is_alive(thread);
}

bool worker_lock_at_exit(struct worker *worker)
{
    if (!lock_acquire_briefly(&worker->lock))
        return false;
    if (!worker->is_stopping && worker->driver_thread != thread_pointer())
        return true;
    lock_release(&worker->lock);
    return false;
}

struct lock_pause waiters_let_in(struct worker *worker)
{
    struct lock_pause pause = lock_unnest(&worker->lock);

    if (lock_hold_is_biased(&worker->lock))
        lock_release_biased(&worker->lock);
    else
        release_and_wake(worker, worker->driver_thread == thread_pointer());
    return pause;
}

void waiter_sleep(struct worker *worker, struct waiter *waiter)
{
    waiter->is_asleep = true;
    worker->awake_waiters--;
    struct lock_pause pause = waiters_let_in(worker);
    while (waiter->is_asleep && futex_wait(&waiter->is_asleep, true, waiter->deadline))
        continue;
    lock_resume(&worker->lock, pause);
    if (waiter->is_asleep) { /* its deadline has come */
        waiter->is_asleep = false;
        worker->awake_waiters++;
    }
    waiter->must_test = true;
}

bool waiters_are_held_up(struct worker *worker, const struct waiter *waiter)
{
    bool has_others =
        worker->waiters.next != &waiter->link || waiter->link.next != &worker->waiters;

    return lock_is_wanted(&worker->lock) ||
           (has_others && (worker->must_test_waiters || worker->has_event));
}

/* ---- Interrupts ---- */

void worker_interrupt(struct worker *worker)
{
    int error = errno;

    if (worker->lock.epoch != fd_epoch)
        return;
    worker->interrupt_is_pending = true;
    eventfd_write(worker->wakeup.fd, 1);
    errno = error;
}

void waiters_take_interrupt(struct worker *worker)
{
    bool is_taken = false;

    if (LIKELY(!atomic_load_explicit(&worker->interrupt_is_pending, memory_order_relaxed)))
        return;
    list_each(node, &worker->waiters) {
        struct waiter *waiter = waiter_at(node);
        if (waiter->is_interruptible && !waiter->is_interrupted)
            is_taken = waiter->is_interrupted = true;
    }
    if (!is_taken)
        return;
    /* An exchange, so that the waiters see what any caller of worker_interrupt did before. */
    atomic_exchange(&worker->interrupt_is_pending, false);
    worker->must_test_waiters = true;
}
