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

/* A destructor, and the last of them, because the program's own exit handlers may still use the job
 * and leave it. A job that may be in use cannot be touched, so only its sockets are waited for. */
__attribute__((destructor(101))) static void deliver_at_exit(void)
{
    int64_t longest_timeout = 0;
    bool has_other_user = false;

    if (owner != getpid() || !thread_lock_briefly(&lock))
        return;
    list_each(node, &runtimes) {
        struct runtime *runtime = container_of(node, struct runtime, in_process);
        bool is_shared = worker_has_other_user(&runtime->worker);
        has_other_user |= is_shared;
        if (is_shared || !worker_lock_if_unused(&runtime->worker)) {
            longest_timeout = later(longest_timeout, runtime->settings.peer_timeout);
            continue;
        }
        runtime->epoch = fd_epoch - 1; /* any later call is refused */
        if (runtime_stop(runtime, LEAVE_SILENTLY) < 0)
            log_say(&runtime->log, LOG_WARNING, "%s", error_text());
        worker_unlock(&runtime->worker);
    }
    if (longest_timeout)
        drain_all_sockets(clock_after(longest_timeout), !has_other_user);
    pthread_mutex_unlock(&lock);
}
