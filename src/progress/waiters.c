/* Releases the worker's lock, and wakes the threads that have reason to run. */
#include "progress/waiters.h"

#include <linux/futex.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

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

/* The waiter may have returned by now. The kernel reads nothing at the address, and any futex that
 * is there instead must bear a spurious wake. */
static void futex_wake(_Atomic uint32_t *futex)
{
    syscall(SYS_futex, futex, FUTEX_WAKE_PRIVATE, 1);
}

static void wake(struct wakes *wakes, struct waiter *waiter)
{
    waiter->is_asleep = false;
    if (wakes->count < WAKES_DEFERRED_MAX)
        wakes->futexes[wakes->count++] = &waiter->is_asleep;
    else
        futex_wake(&waiter->is_asleep);
}

static void choose_waiters(struct worker *worker, struct wakes *wakes)
{
    bool any_is_awake = false;

    waiters_take_interrupt(worker);
    worker->tests_for_others = true;
    /* A condition may itself end a request. */
    while (worker_take_event(worker) || worker->must_test_waiters) {
        worker->must_test_waiters = false;
        list_each(node, &worker->waiters) {
            struct waiter *waiter = waiter_at(node);
            if (!waiter->is_asleep)
                waiter->must_test = true;
            else if (waiter->is_interrupted || waiter->is_met(waiter->arg))
                wake(wakes, waiter);
        }
    }
    worker->tests_for_others = false;
    if (worker->driver || list_empty(&worker->waiters))
        return;
    list_each(node, &worker->waiters)
        any_is_awake |= !waiter_at(node)->is_asleep;
    /* One that is awake will either drive, or come through here itself. */
    if (!any_is_awake)
        wake(wakes, waiter_at(worker->waiters.prev));
}

/* Any call may have disarmed a source, put off a send or started a timer. */
static int driver_to_wake(struct worker *worker)
{
    if (!worker->driver_is_asleep || worker->driver_was_woken)
        return -1;
    worker->driver_was_woken = true;
    return worker->wakeup.fd;
}

static void release_shared(struct worker *worker, bool is_by_driver)
{
    struct wakes wakes;

    wakes.count = 0;
    choose_waiters(worker, &wakes);
    event_loop_tell(worker);
    const int eventfds[] = {is_by_driver ? -1 : driver_to_wake(worker), background_to_wake(worker)};
    lock_release(&worker->lock);
    for (int i = 0; i < wakes.count; i++)
        futex_wake(wakes.futexes[i]);
    for (size_t i = 0; i < COUNT_OF(eventfds); i++)
        if (eventfds[i] >= 0)
            eventfd_write(eventfds[i], 1);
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
    release_shared(worker, false);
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
        release_shared(worker, worker->driver_thread == thread_pointer());
    return pause;
}

void waiter_sleep(struct worker *worker, struct waiter *waiter)
{
    waiter->is_asleep = true;
    struct lock_pause pause = waiters_let_in(worker);
    for (int64_t left; waiter->is_asleep && (left = waiter->deadline - clock_now()) > 0;) {
        struct timespec limit = {left / SECOND, left % SECOND};
        syscall(SYS_futex, &waiter->is_asleep, FUTEX_WAIT_PRIVATE, true,
                waiter->deadline == NEVER ? NULL : &limit);
    }
    lock_resume(&worker->lock, pause);
    waiter->is_asleep = false;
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
