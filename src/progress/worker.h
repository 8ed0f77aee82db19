/* The worker makes progress for a job, and alone decides when to spin, yield or sleep.
 *
 * It drives a poller (descriptors and timers) and sources (queues in memory). A source with recent
 * traffic is active, and is polled directly. An idle one is armed: it costs nothing until one of
 * the poller's callbacks activates it again. A busy worker runs the poller only now and then.
 *
 * One pass runs the poller if that is due, polls the active sources and the hooks, and flushes the
 * sends that were deferred. Passes never nest, and no callback may wait.
 *
 * One lock guards the worker and all that it drives. A thread holds it throughout a public call,
 * except while that call waits. */
#ifndef WIREUP_PROGRESS_WORKER_H
#define WIREUP_PROGRESS_WORKER_H

#include "progress/lock.h"
#include "progress/poller.h"
#include "util/error.h"

struct background;
struct poll_source;
struct waiter;

struct poll_source_ops {
    /* Moves what it can, and returns whether anything moved. */
    bool (*poll)(struct poll_source *source);
    /* Arranges that the poller will say when there is work. False if there is some now. */
    bool (*arm)(struct poll_source *source);
    /* Optional: undoes `arm`, when the source is activated. */
    void (*disarm)(struct poll_source *source);
    /* Sends what was put off. Needed by a source that uses worker_defer_flush. */
    void (*flush)(struct poll_source *source);
};

/* Something that the worker polls. Its owner embeds it. The fields are private to this folder. */
struct poll_source {
    const struct poll_source_ops *ops;
    struct list in_polled;   /* in the worker's `active` or `hooks` */
    struct list in_deferred; /* in the worker's `deferred` */
    bool was_used;           /* since the worker last looked for idle sources */
    bool is_stopped;         /* it needs no arming, since it will have no more work */
};

/* Other folders use `poller`. The rest is private, and is here only for the inline functions. */
struct worker {
    struct lock lock;
    struct list active;   /* sources that are polled in every pass, until they fall idle */
    struct list deferred; /* sources that await a flush */
    struct list hooks;    /* sources that are polled in every pass, until they are removed */
    int active_count;
    unsigned callback_depth; /* not 0 while callbacks may run; see worker_enter_callbacks */
    unsigned pass_number;    /* counts passes */
    bool has_event;          /* a waiter's condition may have changed */
    bool must_test_waiters;  /* has_event was cleared by a thread that tested only its own */
    bool poller_is_due;      /* the next pass runs the poller */
    bool looks_once;         /* the last wait has a deadline of 0 */
    bool had_traffic;        /* since `idle_since` */
    int clock_skips_left;    /* see worker_tick_unchanged; there are none if it is negative */
    int next_clock_skips;
    uint64_t user_events; /* see worker_signal_user */

    /* When the poller last ran. */
    int calls_until_poller;
    _Atomic pid_t last_user;          /* the last of the program's threads to run it */
    int64_t poller_tick, poller_time; /* by clock_tick, and by clock_now */

    /* What decides between spinning, yielding and sleeping. */
    int64_t spin_time; /* the `spin` setting; 0 lets the worker choose */
    int64_t idle_since;
    int64_t idle_sources_armed_at;
    int64_t no_yield_before;
    bool cpu_is_shared; /* other processes want this CPU */
    bool slept_long;    /* in the last sleep */
    unsigned yields;
    long involuntary_switches; /* the kernel's count, when last read */
    uintptr_t yielding_thread; /* whose count that is */

    /* The threads that wait: see waiters.h. */
    struct list waiters;
    struct waiter *driver;
    uintptr_t driver_thread;
    unsigned awake_waiters; /* those that do not sleep on their futexes */
    bool driver_is_asleep, driver_was_woken;
    bool tests_for_others; /* see worker_tests_for_others */
    bool saw_wakeup;       /* in this run of the poller */
    struct watch wakeup;   /* an eventfd, which ends the driver's sleep */
    _Atomic bool interrupt_is_pending;

    /* The threads that sleep outside any call. */
    bool is_stopping; /* see worker_begin_stop */
    bool has_news;    /* for the event loop, since the lock was last released */
    struct {
        int fd;            /* an epoll set of the poller and `news_fd` */
        int news_fd;       /* an eventfd, for what other threads have done */
        uintptr_t sleeper; /* the thread that armed it, until it is told of news */
        bool was_told;
    } event_loop;
    struct background *background; /* the progress thread, or NULL */

    uint8_t *read_buffer, *write_buffer;
    struct poller poller;
};

enum { WORKER_BUFFER_SIZE = 64 * KIB, CALLS_BETWEEN_POLLS = 2048, CLOCK_SKIPS_MAX = 31 };

/* The caller then holds the lock, and no other thread may use the worker before worker_publish. */
int worker_open(struct worker *worker, int64_t spin_time);

/* Releases a new worker to all threads. If the progress thread cannot start, it stays as it was. */
int worker_publish(struct worker *worker, bool with_progress_thread);

/* Ends the progress thread, if there is one. From now on the worker is the caller's, who holds the
 * lock, and worker_lock_at_exit fails. */
void worker_begin_stop(struct worker *worker);

static inline bool worker_is_stopping(const struct worker *worker)
{
    return worker->is_stopping;
}

/* The lock may be held, and goes with the rest. */
void worker_close(struct worker *worker);

/* ---- The lock ---- */

/* As worker_lock and worker_unlock, without the inline fast paths, which modules cannot use. */
struct worker *worker_lock_slowly(struct worker *worker);
void worker_unlock_slowly(struct worker *worker);

/* Returns the worker; or NULL, with no lock taken, if that is NULL or the process is a fork. A
 * thread may take it again, as a callback does that makes a public call. */
static ALWAYS_INLINE struct worker *worker_lock(struct worker *worker)
{
    return LIKELY(worker && lock_try_biased(&worker->lock)) ? worker : worker_lock_slowly(worker);
}

static ALWAYS_INLINE void worker_unlock(struct worker *worker)
{
    if (LIKELY(lock_hold_is_biased(&worker->lock)))
        lock_release_biased(&worker->lock);
    else
        worker_unlock_slowly(worker);
}

/* The fast path of worker_lock alone, which also proves that the process is no fork and that no
 * exit handler has stopped the job. Nothing may wait before worker_unlock_quickly. */
static ALWAYS_INLINE bool worker_lock_quickly(struct worker *worker)
{
    return lock_try_biased(&worker->lock);
}

static ALWAYS_INLINE void worker_unlock_quickly(struct worker *worker)
{
    lock_release_biased(&worker->lock);
}

/* Whether another thread may have made progress since this one's last call. */
static inline bool worker_is_shared(const struct worker *worker)
{
    return lock_is_shared(&worker->lock);
}

/* For an exit handler: whether another of the program's threads, which still lives, was the last
 * to make progress. Any thread that keeps using the worker does that within one clock tick. */
bool worker_has_other_user(const struct worker *worker);

/* For an exit handler. It fails if the worker is stopping, if exit has interrupted a call of this
 * thread's, or if another thread keeps the lock. */
bool worker_lock_at_exit(struct worker *worker);

static inline bool worker_has_waiters(const struct worker *worker)
{
    return !list_empty(&worker->waiters);
}

/* ---- Making progress ---- */

/* Does everything that is due, without waiting. Does nothing inside a callback. */
void worker_progress(struct worker *worker);

/* Sends what sources have deferred. */
void worker_flush(struct worker *worker);

/* The descriptor for a program's own event loop, which is made at the first call; or an error. */
int worker_fd(struct worker *worker);

/* Makes worker_fd readable when there is work, or another thread has done some. False if there is
 * work now. */
bool worker_arm(struct worker *worker);

/* Runs `fire` from the poller, on the next pass. */
void worker_call_soon(struct worker *worker, struct timer *timer, void (*fire)(struct timer *));

/* Has the next pass run the poller. */
static inline void worker_poll_soon(struct worker *worker)
{
    worker->poller_is_due = true;
}

/* Counts a call. The poller becomes due after many quick calls, or once the clock has ticked. */
static inline bool worker_count_call(struct worker *worker)
{
    if (--worker->calls_until_poller < 0 || clock_tick() != worker->poller_tick)
        worker->poller_is_due = true;
    return worker->poller_is_due;
}

/* Whether sends await a flush. A send that finds them follows another with no wait in between. */
static inline bool worker_has_deferred(const struct worker *worker)
{
    return !list_empty(&worker->deferred);
}

/* The least that a public call must do when it finds that it need not wait. */
static inline void worker_progress_if_due(struct worker *worker)
{
    if (UNLIKELY(worker_count_call(worker)))
        worker_progress(worker);
    else if (worker_has_deferred(worker))
        worker_flush(worker);
}

/* Whether a pass would poll this source and nothing else, so that the caller may do that itself. */
static inline bool worker_has_only(const struct worker *worker, const struct poll_source *source)
{
    return worker->active.next == &source->in_polled && worker->active.prev == &source->in_polled &&
           list_empty(&worker->hooks);
}

/* The rest of such a pass: flushes, and runs the poller if that is due. Not inside a callback. */
void worker_catch_up(struct worker *worker);

/* Whether worker_progress_if_due would do nothing, so long as the clock has not ticked. */
static inline bool worker_is_caught_up(const struct worker *worker)
{
    return !worker_has_deferred(worker) && !worker->poller_is_due;
}

/* Whether the coarse clock still shows what it did when the poller last ran.
 *
 * Reading the clock is a fifth of the work for a small message. So each call in a row that finds
 * no tick lets more of the following calls skip it: 0, 7, and then CLOCK_SKIPS_MAX. A pass or
 * a flush starts again from 0. */
static inline bool worker_tick_unchanged(struct worker *worker)
{
    worker->clock_skips_left = 0;
    if (clock_tick() != worker->poller_tick)
        return false;
    worker->clock_skips_left = worker->next_clock_skips;
    worker->next_clock_skips = (8 * worker->next_clock_skips + 7) & CLOCK_SKIPS_MAX;
    return true;
}

/* Whether this call may do without worker_tick_unchanged. If so, it uses up one skip. */
static inline bool worker_skip_clock(struct worker *worker)
{
    return --worker->clock_skips_left >= 0;
}

/* ---- Waiting ---- */

/* For worker_wait_until alone: the first passes of a wait, and all the rest. */
enum pass_outcome { PASS_IDLE, PASS_MOVED, PASS_SIGNALLED, PASS_REFUSED };
enum pass_outcome worker_begin_wait(struct worker *worker, int64_t deadline);
int worker_finish_wait(struct worker *worker, bool (*is_met)(void *arg), void *arg,
                       int64_t deadline, bool is_interruptible, enum pass_outcome first);

/* What the next two have in common. */
static ALWAYS_INLINE int worker_wait_until(struct worker *worker, bool (*is_met)(void *arg),
                                           void *arg, int64_t deadline, bool is_interruptible)
{
    if (is_met(arg))
        return 0;
    enum pass_outcome first = worker_begin_wait(worker, deadline);
    if (first == PASS_SIGNALLED && is_met(arg))
        return 0;
    return worker_finish_wait(worker, is_met, arg, deadline, is_interruptible, first);
}

/* Makes progress until `is_met` holds, and returns false if the deadline comes first. A deadline of
 * 0 polls once. Inside a callback no progress is made: the time is up.
 *
 * Other threads take the lock meanwhile. The condition is tested at the start, after each
 * worker_signal, and at the deadline, by any thread that has the lock. The last test is the
 * caller's own, so the condition holds on return. So while worker_tests_for_others, it must
 * consume nothing that it needs in order to hold again. */
static ALWAYS_INLINE bool worker_wait(struct worker *worker, bool (*is_met)(void *arg), void *arg,
                                      int64_t deadline)
{
    return worker_wait_until(worker, is_met, arg, deadline, false) == 0;
}

/* As worker_wait, for a public call that has a `timeout_ms`. Returns 0, -ETIMEDOUT, or -EINTR after
 * worker_interrupt. It sets no error text: see fail_interrupted. */
static ALWAYS_INLINE int worker_wait_interruptibly(struct worker *worker, bool (*is_met)(void *arg),
                                                   void *arg, int64_t deadline)
{
    return worker_wait_until(worker, is_met, arg, deadline, true);
}

#define fail_interrupted() fail(EINTR, "wu_wake ended the wait")

/* Whether the condition that is being tested belongs to another thread's wait. */
static inline bool worker_tests_for_others(const struct worker *worker)
{
    return worker->tests_for_others;
}

/* Ends the interruptible waits, or else the next. Needs no lock, and is safe in a signal handler.
 */
void worker_interrupt(struct worker *worker);

/* Says that something has happened that a waiter's condition may depend on. */
static inline void worker_signal(struct worker *worker)
{
    worker->has_event = true;
}

/* As worker_signal, for what ends no request but must make wu_poll return: a user's callback. */
static inline void worker_signal_user(struct worker *worker)
{
    worker->user_events++;
    worker_signal(worker);
}

static inline uint64_t worker_user_events(const struct worker *worker)
{
    return worker->user_events;
}

/* Says that data has moved outside a pass, so that the next wait spins before it sleeps. */
static inline void worker_note_traffic(struct worker *worker)
{
    worker->had_traffic = true;
}

/* ---- Callbacks ---- */

/* Brackets code that runs callbacks, as a pass and a flush do. In between, no pass starts and
 * transports only queue what is sent, so a callback never re-enters its caller. Brackets nest. */
static inline void worker_enter_callbacks(struct worker *worker)
{
    worker->callback_depth++;
}

static inline void worker_leave_callbacks(struct worker *worker)
{
    worker->callback_depth--;
}

static inline bool worker_in_callback(const struct worker *worker)
{
    return worker->callback_depth;
}

/* ---- Sources ---- */

void source_init(struct poll_source *source, const struct poll_source_ops *ops);

/* Takes a source out of the worker. A source's callback may remove no other source. */
void worker_remove(struct worker *worker, struct poll_source *source);

/* A hook is a source that stays in every pass, however idle, until it is removed. */
void worker_add_hook(struct worker *worker, struct poll_source *hook,
                     const struct poll_source_ops *ops);
void worker_remove_hook(struct poll_source *hook);

/* Polls one source now, as a pass of its own. Returns whether anything moved. */
bool worker_poll_source(struct worker *worker, struct poll_source *source);

/* For worker_activate alone. */
void worker_add_active(struct worker *worker, struct poll_source *source);

static inline bool source_is_active(const struct poll_source *source)
{
    return list_linked(&source->in_polled);
}

/* Keeps an active source from being found idle. */
static inline void source_note_use(struct poll_source *source)
{
    source->was_used = true;
}

/* Has the source polled in every pass, until it falls idle. */
static inline void worker_activate(struct worker *worker, struct poll_source *source)
{
    source_note_use(source);
    if (UNLIKELY(!source_is_active(source)))
        worker_add_active(worker, source);
}

static inline bool source_is_deferred(const struct poll_source *source)
{
    return list_linked(&source->in_deferred);
}

/* Has the source's `flush` run before the worker next polls or waits. */
static inline void worker_defer_flush(struct worker *worker, struct poll_source *source)
{
    if (!source_is_deferred(source))
        list_append(&worker->deferred, &source->in_deferred);
}

/* Says that the source will have no more work, so its `arm` is not called again. */
static inline void source_stop(struct poll_source *source)
{
    source->is_stopped = true;
}

/* ---- What a source may ask ---- */

static inline int worker_active_count(const struct worker *worker)
{
    return worker->active_count;
}

/* Lets sources that share one queue poll it once in each pass. */
static inline unsigned worker_pass_number(const struct worker *worker)
{
    return worker->pass_number;
}

/* Whether the caller will make no second pass, so that a source should hold nothing back. */
static inline bool worker_looks_once(const struct worker *worker)
{
    return worker->looks_once;
}

/* Whether other processes want this CPU, in which case spinning only delays them. */
static inline bool worker_cpu_is_shared(const struct worker *worker)
{
    return worker->cpu_is_shared;
}

/* To within a tick of the coarse clock. */
static inline int64_t worker_time_since_poller(const struct worker *worker)
{
    return clock_tick() - worker->poller_tick;
}

/* When the poller last ran, by clock_tick. */
static inline int64_t worker_poller_tick(const struct worker *worker)
{
    return worker->poller_tick;
}

/* Scratch space of WORKER_BUFFER_SIZE bytes each, which all sockets share. */
static inline uint8_t *worker_read_buffer(const struct worker *worker)
{
    return worker->read_buffer;
}

static inline uint8_t *worker_write_buffer(const struct worker *worker)
{
    return worker->write_buffer;
}

#endif
