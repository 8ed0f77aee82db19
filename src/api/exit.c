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

/* Calls take no lock, so this looks at which thread last ran the job's poller. Any thread that uses
 * the job does that within one clock tick. */
static bool another_thread_may_use(const struct runtime *runtime)
{
    pid_t thread = runtime->worker.poller.thread;

    return thread && thread != thread_id() && thread_is_alive(thread);
}

/* The program called exit from a callback or a signal handler. */
static bool is_inside_a_call(const struct runtime *runtime)
{
    return worker_in_callback(&runtime->worker) || runtime->is_stopping;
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
        bool is_shared = another_thread_may_use(runtime);
        has_other_user |= is_shared;
        if (is_shared || is_inside_a_call(runtime)) {
            longest_timeout = later(longest_timeout, runtime->settings.peer_timeout);
            continue;
        }
        runtime->epoch = fd_epoch - 1; /* any later call is refused */
        if (runtime_stop(runtime, LEAVE_SILENTLY) < 0)
            log_say(&runtime->log, LOG_WARNING, "%s", error_text());
    }
    if (longest_timeout)
        drain_all_sockets(clock_after(longest_timeout), !has_other_user);
    pthread_mutex_unlock(&lock);
}
