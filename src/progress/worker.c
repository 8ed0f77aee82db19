/* The worker's sources and passes. */
#include "progress/waiters.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>

enum { ALWAYS_ACTIVE = 1 }; /* so few sources cost too little to be worth arming */

#define SOURCE_IDLE_AFTER (2 * MILLISECOND)

/* A sleeping driver must find it readable, so no other thread may read it first. */
static void on_wakeup(struct watch *watch, uint32_t events)
{
    struct worker *worker = container_of(watch, struct worker, wakeup);

    (void)events;
    worker->saw_wakeup = true;
    if (!worker->driver_is_asleep)
        eventfd_read(watch->fd, &(eventfd_t){0});
}

static int open_wakeup(struct worker *worker)
{
    int fd = FD_OPEN(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    int rc = fd < 0 ? fail_errno("cannot create an eventfd")
                    : poller_add(&worker->poller, &worker->wakeup, fd, EPOLLIN, on_wakeup);

    if (rc < 0)
        fd_close(&fd);
    return rc;
}

int worker_open(struct worker *worker, int64_t spin_time)
{
    *worker = (struct worker){
        .spin_time = spin_time, .wakeup.fd = -1, .event_loop = {.fd = -1, .news_fd = -1}};
    lock_init(&worker->lock);
    list_init(&worker->waiters);
    list_init(&worker->active);
    list_init(&worker->deferred);
    list_init(&worker->hooks);

    int rc = poller_open(&worker->poller);
    if (rc < 0)
        return rc;
    worker->read_buffer = malloc((size_t)2 * WORKER_BUFFER_SIZE);
    if ((rc = worker->read_buffer ? open_wakeup(worker) : fail_memory("socket buffers")) < 0) {
        worker_close(worker);
        return rc;
    }
    worker->write_buffer = worker->read_buffer + WORKER_BUFFER_SIZE;
    return 0;
}

void worker_close(struct worker *worker)
{
    event_loop_close(worker);
    fd_close(&worker->wakeup.fd);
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

bool worker_arm_sources(struct worker *worker)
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

static ALWAYS_INLINE bool run_poller(struct worker *worker)
{
    worker->poller_is_due = worker->saw_wakeup = false;
    int callbacks = poller_run(&worker->poller, 0);
    bool moved = callbacks > worker->saw_wakeup; /* that one is no traffic */

    if (!background_is_caller(worker))
        atomic_store_explicit(&worker->last_user, thread_id(), memory_order_relaxed);
    worker->calls_until_poller = CALLS_BETWEEN_POLLS;
    worker->poller_tick = clock_tick();
    worker->poller_time = clock_now();
    arm_idle_sources(worker, worker->poller_time);
    return moved;
}

bool worker_pass(struct worker *worker)
{
    bool moved = false;

    worker_enter_callbacks(worker);
    worker->pass_number++;
    worker->clock_skips_left = worker->next_clock_skips = 0;
    if (worker_has_deferred(worker))
        worker_flush(worker);
    if (UNLIKELY(worker->poller_is_due))
        moved = run_poller(worker);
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

void worker_catch_up(struct worker *worker)
{
    if (worker_has_deferred(worker))
        worker_flush(worker);
    if (!worker->poller_is_due)
        return;
    worker_enter_callbacks(worker);
    run_poller(worker);
    worker_leave_callbacks(worker);
    if (worker_has_deferred(worker))
        worker_flush(worker);
}

void worker_progress(struct worker *worker)
{
    if (worker_in_callback(worker))
        return;
    worker_pass(worker);
    if (worker->poller_is_due) /* for what that pass gave to worker_call_soon */
        worker_pass(worker);
}

bool worker_arm_poller(struct worker *worker)
{
    worker_flush(worker);
    worker_poll_soon(worker); /* for the call that follows the program's sleep */
    bool is_quiet = worker_arm_sources(worker);
    poller_arm(&worker->poller); /* after the sources, since arming one may start a timer */
    /* Input that waits already would give a program that uses EPOLLET no new edge. */
    return is_quiet && poll(&(struct pollfd){.fd = worker->poller.fd, .events = POLLIN}, 1, 0) == 0;
}
