/* Delivers the sends that have ended when a process exits without wu_leave. Left to the kernel, a
 * TCP socket loses them as soon as input reaches it, and an RDMA queue loses them at once. */
#include "api/job.h"
#include "net/socket.h"
#include "util/thread.h"

#include <unistd.h>

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list runtimes = {&runtimes, &runtimes};
static pid_t owner; /* a child that ran no fork handlers has the list, but not the jobs */

/* Another thread may have held the lock at the fork. */
static void forget_in_child(void)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    list_init(&runtimes);
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
}

void exit_add_runtime(struct runtime *runtime)
{
    pthread_once(&once, watch_forks);
    pthread_mutex_lock(&lock);
    owner = getpid();
    list_append(&runtimes, &runtime->in_process);
    pthread_mutex_unlock(&lock);
}

void exit_remove_runtime(struct runtime *runtime)
{
    pthread_mutex_lock(&lock);
    list_remove(&runtime->in_process);
    pthread_mutex_unlock(&lock);
}

/* Returns whether it has stopped the job. One that another thread may be using stays open. */
static bool stop_or_drain(struct runtime *runtime, bool *has_other_user)
{
    struct worker *worker = &runtime->worker;
    bool is_in_use = worker_has_other_user(worker);

    *has_other_user |= is_in_use;
    if (!worker_lock_at_exit(worker))
        return false;
    is_in_use |= worker_has_waiters(worker);
    *has_other_user |= is_in_use;
    if (is_in_use) {
        peers_drain(&runtime->peers);
    } else {
        runtime->epoch = fd_epoch - 1; /* any later call is refused */
        if (runtime_stop(runtime, LEAVE_SILENTLY) < 0)
            log_say(&runtime->log, LOG_WARNING, "%s", error_text());
    }
    worker_unlock(worker);
    return !is_in_use;
}

/* A destructor, and the last of them, because the program's own exit handlers may still use the job
 * and leave it. */
__attribute__((destructor(101))) static void deliver_at_exit(void)
{
    int64_t longest_timeout = 0, start = clock_now();
    bool has_other_user = false;

    if (owner != getpid() || !thread_lock_briefly(&lock))
        return;
    list_each(node, &runtimes) {
        struct runtime *runtime = container_of(node, struct runtime, in_process);
        if (!stop_or_drain(runtime, &has_other_user))
            longest_timeout = later(longest_timeout, runtime->settings.peer_timeout);
    }
    if (longest_timeout)
        drain_all_sockets(start + longest_timeout, !has_other_user);
    pthread_mutex_unlock(&lock);
}
