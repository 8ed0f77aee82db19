/* The worker makes progress for a job, and alone decides when to spin, yield or sleep.
 *
 * It drives a poller (descriptors and timers) and sources (queues in memory). A source with recent
 * traffic is active, and is polled directly. An idle one is armed: it costs nothing until one of
 * the poller's callbacks activates it again. A busy worker runs the poller only now and then.
 *
 * One pass runs the poller if that is due, polls the active sources and the hooks, and flushes the
 * sends that were deferred. Passes never nest, and no callback may wait. */
#ifndef WIREUP_PROGRESS_WORKER_H
#define WIREUP_PROGRESS_WORKER_H

#include "progress/poller.h"

struct poll_source;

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
    struct list active;   /* sources that are polled in every pass, until they fall idle */
    struct list deferred; /* sources that await a flush */
    struct list hooks;    /* sources that are polled in every pass, until they are removed */
    int active_count;
    unsigned callback_depth;  /* not 0 while callbacks may run; see worker_enter_callbacks */
    unsigned pass_number;     /* counts passes */
    bool has_event;           /* a waiter's condition may have changed */
    bool poller_is_due;       /* the next pass runs the poller */
    bool had_traffic;         /* since `idle_since` */
    uint8_t clock_skips_left; /* see worker_tick_unchanged */
    uint8_t next_clock_skips;
    uint64_t user_events; /* see worker_signal_user */

    /* When the poller last ran. */
    unsigned calls_since_poller;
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

    uint8_t *read_buffer, *write_buffer;
    struct poller poller;
};

enum { WORKER_BUFFER_SIZE = 64 * KIB, CALLS_BETWEEN_POLLS = 2048, CLOCK_SKIPS_MAX = 15 };

int worker_open(struct worker *worker, int64_t spin_time);
void worker_close(struct worker *worker);

/* ---- Making progress ---- */

/* Does everything that is due, without waiting. Does nothing inside a callback. */
void worker_progress(struct worker *worker);

/* Sends what sources have deferred. */
void worker_flush(struct worker *worker);

/* For a program that sleeps on poller.fd itself: makes that readable when there is work. False if
 * there is some now. */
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
    if (++worker->calls_since_poller >= CALLS_BETWEEN_POLLS || clock_tick() != worker->poller_tick)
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

/* Whether worker_progress_if_due would do nothing, so long as the clock has not ticked. */
static inline bool worker_is_caught_up(const struct worker *worker)
{
    return !worker_has_deferred(worker) && !worker->poller_is_due;
}

/* Whether the coarse clock still shows what it did when the poller last ran.
 *
 * Reading the clock is a fifth of the work for a small message. So each call in a row that finds
 * no tick lets more of the following calls skip it: 0, 1, 3, 7, and then CLOCK_SKIPS_MAX. A pass or
 * a flush starts again from 0. */
static inline bool worker_tick_unchanged(struct worker *worker)
{
    if (clock_tick() != worker->poller_tick)
        return false;
    worker->clock_skips_left = worker->next_clock_skips;
    worker->next_clock_skips = (2 * worker->next_clock_skips + 1) & CLOCK_SKIPS_MAX;
    return true;
}

/* Whether this call may do without worker_tick_unchanged. If so, it uses up one skip. */
static inline bool worker_skip_clock(struct worker *worker)
{
    if (!worker->clock_skips_left)
        return false;
    worker->clock_skips_left--;
    return true;
}

/* ---- Waiting ---- */

/* For worker_wait alone. Makes passes until an event or the deadline; false if the time is up. */
bool worker_run_until_event(struct worker *worker, int64_t deadline);

/* Makes progress until `is_met` holds, and returns false if the deadline comes first. A deadline of
 * 0 polls once. The condition is tested at the start, after each worker_signal, and at the
 * deadline. NULL stands for any signal. Inside a callback no progress is made: the time is up. */
static ALWAYS_INLINE bool worker_wait(struct worker *worker, bool (*is_met)(void *arg), void *arg,
                                      int64_t deadline)
{
    if (!is_met)
        return worker_run_until_event(worker, deadline);
    while (!is_met(arg))
        if (UNLIKELY(!worker_run_until_event(worker, deadline)))
            return is_met(arg);
    return true;
}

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
