/* The process's threads. */
#include "util/thread.h"

#include "util/fd.h"

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

pid_t thread_id(void)
{
    static _Thread_local pid_t id;
    static _Thread_local unsigned epoch; /* a fork gives the thread another id */

    if (UNLIKELY(!id || epoch != fd_epoch)) {
        id = (pid_t)syscall(SYS_gettid);
        epoch = fd_epoch;
    }
    return id;
}

bool thread_is_alive(pid_t id)
{
    return syscall(SYS_tgkill, getpid(), id, 0) == 0 || errno != ESRCH;
}

bool thread_lock_briefly(pthread_mutex_t *lock)
{
    struct timespec limit;

    clock_gettime(CLOCK_REALTIME, &limit);
    limit.tv_sec++;
    return pthread_mutex_timedlock(lock, &limit) == 0;
}
