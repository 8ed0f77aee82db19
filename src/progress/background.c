/* The progress thread, which makes passes while the program's own threads make none.
 *
 * It must not compete with a caller that waits. So after any call it stands by: it looks once in
 * each STANDBY_MS, without the lock, whether the callers are still making passes. That spares
 * them a system call at each return. Only when they have stopped does it work, and then sleep on
 * the poller. */
#include "progress/waiters.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>

enum {
    STANDBY_MS = 1,
    BUSY_PASSES = 16, /* callers that make so many in STANDBY_MS need no help */
    IDLE_PASSES = 32, /* in a row, before it sleeps */
};

enum background_state {
    BACKGROUND_AWAKE,  /* working, or standing by */
    BACKGROUND_ASLEEP, /* on the poller, until the next call */
    BACKGROUND_PARKED, /* until no caller waits */
};

struct background {
    struct worker *worker;
    pthread_t thread;
    int wake_fd;
    _Atomic bool must_stop;
    _Atomic unsigned pass_number; /* the worker's, when a caller last released the lock */
    /* Under the lock. */
    uintptr_t thread_pointer;
    enum background_state state;
};

bool background_is_caller(const struct worker *worker)
{
    return worker->background && worker->background->thread_pointer == thread_pointer();
}

int background_to_wake(struct worker *worker)
{
    struct background *background = worker->background;

    if (!background || background_is_caller(worker))
        return -1;
    atomic_store_explicit(&background->pass_number, worker->pass_number, memory_order_relaxed);
    if (background->state == BACKGROUND_AWAKE ||
        (background->state == BACKGROUND_PARKED && !list_empty(&worker->waiters)))
        return -1;
    background->state = BACKGROUND_AWAKE;
    return background->wake_fd;
}

/* Makes passes until nothing is left to do, or a caller comes. Returns what to do next. */
static enum background_state work(struct worker *worker)
{
    worker_poll_soon(worker);
    for (int idle = 0; list_empty(&worker->waiters);) {
        bool moved = worker_pass(worker);
        bool was_signalled = worker_take_event(worker);
        worker->has_news |= moved || was_signalled;
        if (lock_is_wanted(&worker->lock))
            return BACKGROUND_AWAKE;
        if (worker->event_loop.sleeper)
            event_loop_tell(worker);
        worker_count_call(worker);
        idle = moved ? 0 : idle + 1;
        if ((idle > IDLE_PASSES || (idle && !worker->active_count)) && worker_arm_poller(worker)) {
            worker->has_news |= worker_take_event(worker);
            return BACKGROUND_ASLEEP;
        }
    }
    return BACKGROUND_PARKED;
}

/* Returns whether a caller has ended the sleep. */
static bool sleep_on(struct background *background, bool with_poller, int timeout_ms)
{
    struct pollfd fds[] = {{.fd = background->wake_fd, .events = POLLIN},
                           {.fd = background->worker->poller.fd, .events = POLLIN}};

    return poll(fds, with_poller ? 2 : 1, timeout_ms) > 0 && fds[0].revents &&
           eventfd_read(background->wake_fd, &(eventfd_t){0}) == 0;
}

static void stand_by(struct background *background)
{
    unsigned before;

    do {
        before = background->pass_number;
        sleep_on(background, false, STANDBY_MS);
    } while (background->pass_number - before >= BUSY_PASSES && !background->must_stop);
}

static void *run(void *arg)
{
    struct background *background = arg;
    struct worker *worker = background->worker;

    while (!background->must_stop) {
        lock_acquire(&worker->lock);
        background->thread_pointer = thread_pointer();
        enum background_state state = background->must_stop ? BACKGROUND_AWAKE : work(worker);
        background->state = state;
        background->pass_number = worker->pass_number;
        if (state == BACKGROUND_PARKED)
            lock_release(&worker->lock); /* it has changed nothing, and so wakes nobody */
        else
            waiters_let_in(worker);
        if (state == BACKGROUND_AWAKE || sleep_on(background, state == BACKGROUND_ASLEEP, -1))
            stand_by(background);
    }
    return NULL;
}

static void free_background(struct worker *worker)
{
    fd_close(&worker->background->wake_fd);
    free(worker->background);
    worker->background = NULL;
}

int worker_publish(struct worker *worker, bool with_progress_thread)
{
    if (!with_progress_thread) {
        lock_publish(&worker->lock, true);
        return 0;
    }
    struct background *background = worker->background = calloc(1, sizeof *background);
    if (!background)
        return fail_memory("the progress thread");
    background->worker = worker;
    background->wake_fd = FD_OPEN(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    lock_publish(&worker->lock, false);
    int rc = background->wake_fd < 0 ? fail_errno("cannot create an eventfd")
                                     : thread_start(&background->thread, "wireup", run, background);
    if (rc == 0)
        return 0;
    free_background(worker);
    lock_init(&worker->lock);
    return fail(-rc, "cannot start the thread of progress=thread: %s", error_text());
}

void worker_begin_stop(struct worker *worker)
{
    struct background *background = worker->background;

    worker->is_stopping = true;
    if (!background)
        return;
    background->must_stop = true;
    eventfd_write(background->wake_fd, 1);
    struct lock_pause pause = waiters_let_in(worker);
    thread_join(background->thread);
    lock_resume(&worker->lock, pause);
    free_background(worker);
}
