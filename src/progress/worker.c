/* The worker: its passes, and its choice between spinning, yielding and sleeping. */
#include "progress/worker.h"

#include "util/error.h"

#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/resource.h>

enum {
    SPINS_BEFORE_CLOCK = 64,     /* a shorter wait is not worth reading the clock for */
    ALWAYS_ACTIVE = 1,           /* so few sources cost too little to be worth arming */
    YIELDS_BETWEEN_CHECKS = 128, /* of whether the CPU is still shared */
};

/* How long a waiting rank is idle before it runs the poller, yields its CPU, and sleeps. */
#define POLL_AFTER (8 * MICROSECOND)
#define YIELD_AFTER (20 * MICROSECOND)
#define SLEEP_AFTER (300 * MICROSECOND)
#define SLEEP_SOONER (40 * MICROSECOND) /* after a long sleep, since traffic is evidently rare */
#define LONG_SLEEP (2 * MILLISECOND)
#define LONGEST_POLL_GAP (64 * MICROSECOND) /* between two runs of the poller, while spinning */
#define SOURCE_IDLE_AFTER (2 * MILLISECOND)
/* A yield to a process that computes loses a whole time slice, where a sleeper would preempt it. */
#define COSTLY_YIELD MILLISECOND
#define AVOID_YIELDS_FOR (100 * MILLISECOND)

int worker_open(struct worker *worker, int64_t spin_time)
{
    *worker = (struct worker){.spin_time = spin_time};
    list_init(&worker->active);
    list_init(&worker->deferred);
    list_init(&worker->hooks);

    int rc = poller_open(&worker->poller);
    if (rc < 0)
        return rc;
    worker->read_buffer = malloc((size_t)2 * WORKER_BUFFER_SIZE);
    if (!worker->read_buffer) {
        poller_close(&worker->poller);
        return fail_memory("socket buffers");
    }
    worker->write_buffer = worker->read_buffer + WORKER_BUFFER_SIZE;
    return 0;
}

void worker_close(struct worker *worker)
{
    poller_close(&worker->poller);
    free(worker->read_buffer);
}

void worker_call_soon(struct worker *worker, struct timer *timer, void (*fire)(struct timer *))
{
    timer_start(&worker->poller, timer, 0, fire);
    worker_poll_soon(worker);
}

/* ---- Sources ---- */

static struct poll_source *polled_source(struct list *node)
{
    return container_of(node, struct poll_source, in_polled);
}

void source_init(struct poll_source *source, const struct poll_source_ops *ops)
{
    *source = (struct poll_source){.ops = ops};
    list_init(&source->in_polled);
    list_init(&source->in_deferred);
}

void worker_add_active(struct worker *worker, struct poll_source *source)
{
    list_append(&worker->active, &source->in_polled);
    worker->active_count++;
    if (source->ops->disarm)
        source->ops->disarm(source);
}

static void deactivate(struct worker *worker, struct poll_source *source)
{
    worker->active_count -= source_is_active(source);
    list_remove(&source->in_polled);
}

void worker_remove(struct worker *worker, struct poll_source *source)
{
    deactivate(worker, source);
    list_remove(&source->in_deferred);
}

void worker_add_hook(struct worker *worker, struct poll_source *hook,
                     const struct poll_source_ops *ops)
{
    source_init(hook, ops);
    list_append(&worker->hooks, &hook->in_polled);
}

void worker_remove_hook(struct poll_source *hook)
{
    if (hook->ops) /* it may never have been added */
        list_remove(&hook->in_polled);
}

bool worker_poll_source(struct worker *worker, struct poll_source *source)
{
    worker->pass_number++;
    return source->ops->poll(source);
}

/* False if the source has work now, and so stays active. */
static bool arm_and_deactivate(struct worker *worker, struct poll_source *source)
{
    if (!source->is_stopped && !source->ops->arm(source))
        return false;
    deactivate(worker, source);
    return true;
}

static void arm_idle_sources(struct worker *worker, int64_t now)
{
    if (worker->active_count <= ALWAYS_ACTIVE ||
        now - worker->idle_sources_armed_at < SOURCE_IDLE_AFTER)
        return;
    worker->idle_sources_armed_at = now;
    list_each(node, &worker->active) {
        struct poll_source *source = polled_source(node);
        if (!source->was_used)
            arm_and_deactivate(worker, source);
        source->was_used = false;
    }
}

/* False if a source has work now. */
static bool arm_all_sources(struct worker *worker)
{
    list_each(node, &worker->active)
        if (!arm_and_deactivate(worker, polled_source(node)))
            return false;
    list_each(node, &worker->hooks)
        if (!polled_source(node)->ops->arm(polled_source(node)))
            return false;
    return true;
}

/* ---- Passes ---- */

void worker_flush(struct worker *worker)
{
    worker_enter_callbacks(worker);
    worker->clock_skips_left = worker->next_clock_skips = 0;
    for (struct list *node; (node = list_pop(&worker->deferred));) {
        struct poll_source *source = container_of(node, struct poll_source, in_deferred);
        source->ops->flush(source);
    }
    worker_leave_callbacks(worker);
}

static bool run_poller(struct worker *worker, int64_t deadline)
{
    worker->poller_is_due = false;
    bool moved = poller_run(&worker->poller, deadline) > 0;

    worker->calls_since_poller = 0;
    worker->poller_tick = clock_tick();
    worker->poller_time = clock_now();
    arm_idle_sources(worker, worker->poller_time);
    return moved;
}

/* Returns whether anything moved. If the poller is due, it may sleep until `sleep_until`. */
static bool pass(struct worker *worker, int64_t sleep_until)
{
    bool moved = false;

    worker_enter_callbacks(worker);
    worker->pass_number++;
    worker->clock_skips_left = worker->next_clock_skips = 0;
    if (worker_has_deferred(worker))
        worker_flush(worker);
    if (UNLIKELY(worker->poller_is_due))
        moved = run_poller(worker, sleep_until);
    list_each(node, &worker->active) {
        struct poll_source *source = polled_source(node);
        if (source->ops->poll(source))
            moved = source->was_used = true;
    }
    list_each(node, &worker->hooks)
        moved |= polled_source(node)->ops->poll(polled_source(node));
    if (worker_has_deferred(worker))
        worker_flush(worker);
    worker_leave_callbacks(worker);
    worker->had_traffic |= moved;
    return moved;
}

void worker_progress(struct worker *worker)
{
    if (worker_in_callback(worker))
        return;
    pass(worker, 0);
    if (worker->poller_is_due) /* for what that pass gave to worker_call_soon */
        pass(worker, 0);
}

bool worker_arm(struct worker *worker)
{
    worker_flush(worker);
    worker_poll_soon(worker); /* for the call that follows the program's sleep */
    bool is_quiet = arm_all_sources(worker);
    poller_arm(&worker->poller); /* after the sources, since arming one may start a timer */
    /* Input that waits already would give a program that uses EPOLLET no new edge. */
    return is_quiet && poll(&(struct pollfd){.fd = worker->poller.fd, .events = POLLIN}, 1, 0) == 0;
}

/* ---- Waiting ---- */

static long count_involuntary_switches(void)
{
    struct rusage usage = {0};

    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nivcsw;
}

/* The kernel's count of switches says whether a yield found another process wanting this CPU. */
static void yield_cpu(struct worker *worker, int64_t now)
{
    if (!worker->cpu_is_shared)
        worker->involuntary_switches = count_involuntary_switches();
    sched_yield();
    if (!worker->cpu_is_shared || ++worker->yields % YIELDS_BETWEEN_CHECKS == 0) {
        long switches = count_involuntary_switches();
        long tolerated = worker->cpu_is_shared ? YIELDS_BETWEEN_CHECKS / 8 : 0;
        worker->cpu_is_shared = switches - worker->involuntary_switches > tolerated;
        worker->involuntary_switches = switches;
        worker->no_yield_before = now + YIELD_AFTER;
    }
    if (worker->cpu_is_shared && clock_now() - now > COSTLY_YIELD)
        worker->no_yield_before = now + AVOID_YIELDS_FOR;
}

/* Does not sleep if a source turns out to have work. */
static void sleep_in_poller(struct worker *worker, int64_t now, int64_t deadline)
{
    if (!arm_all_sources(worker))
        return;
    worker_poll_soon(worker);
    pass(worker, deadline);
    worker->slept_long = worker->poller_time - now > LONG_SLEEP;
}

static int64_t spin_limit(const struct worker *worker)
{
    if (worker->spin_time)
        return worker->spin_time;
    return worker->slept_long ? SLEEP_SOONER : SLEEP_AFTER;
}

/* One step of waiting, after a pass that moved nothing. The longer the wait, the rarer its system
 * calls, since a message that comes during one is noticed late. */
static void idle(struct worker *worker, int64_t now, int64_t deadline)
{
    if (worker->had_traffic)
        worker->idle_since = now;
    worker->had_traffic = false;

    int64_t idle_for = now - worker->idle_since;
    int64_t gap = earlier(later(idle_for / 16, POLL_AFTER), LONGEST_POLL_GAP);
    bool yields_are_costly =
        !worker->spin_time && worker->cpu_is_shared && worker->no_yield_before - now > YIELD_AFTER;
    if ((yields_are_costly || idle_for > spin_limit(worker)) && now < deadline) {
        sleep_in_poller(worker, now, deadline);
        return;
    }
    if (worker->cpu_is_shared
            ? !yields_are_costly
            : idle_for > YIELD_AFTER && now > worker->no_yield_before + 4 * (gap - POLL_AFTER))
        yield_cpu(worker, now);
    if (!worker->active_count || (idle_for > POLL_AFTER && now - worker->poller_time > gap))
        worker_poll_soon(worker);
}

static void cpu_relax(void)
{
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static bool run_until_event(struct worker *worker, int64_t deadline)
{
    worker_count_call(worker);
    worker->poller_is_due |= !worker->active_count;
    for (unsigned spins = 0;; spins++) {
        bool moved = pass(worker, 0);
        if (worker->has_event) /* poller_time is a tick old at most, and saves reading the clock */
            return deadline && worker->poller_time < deadline;
        if (moved && deadline == NEVER) {
            spins = 0;
            worker_count_call(worker);
            continue;
        }
        if (!moved && deadline && spins < SPINS_BEFORE_CLOCK && !worker->cpu_is_shared &&
            worker->active_count) {
            cpu_relax();
            continue;
        }
        int64_t now = clock_now();
        if (moved)
            worker_count_call(worker);
        else
            idle(worker, now, deadline);
        if (now >= deadline && worker->poller_is_due && !worker->has_event)
            pass(worker, 0);
        if (worker->has_event || now >= deadline)
            return now < deadline;
    }
}

/* Only this clears `has_event`, so a signal that came since the condition was tested is kept. */
bool worker_run_until_event(struct worker *worker, int64_t deadline)
{
    if (UNLIKELY(worker_in_callback(worker)))
        return false;
    bool time_left = run_until_event(worker, deadline);
    worker->has_event = false;
    return time_left;
}
