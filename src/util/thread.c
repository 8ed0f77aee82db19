/* Names, starts, counts and wakes threads. */
#include "util/thread.h"

#include "util/clock.h"
#include "util/error.h"
#include "util/fd.h"
#include "util/text.h"

#include <linux/futex.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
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

bool futex_wait(_Atomic uint32_t *word, uint32_t value, int64_t deadline)
{
    int64_t left = deadline == NEVER ? NEVER : deadline - clock_now();

    if (left <= 0)
        return false;
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value,
            deadline == NEVER ? NULL : &(struct timespec){left / SECOND, left % SECOND});
    return true;
}

void futex_wake(_Atomic uint32_t *word)
{
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, 1);
}

bool thread_is_alive(pid_t id)
{
    return syscall(SYS_tgkill, getpid(), id, 0) == 0 || errno != ESRCH;
}

/* How many threads of thread_start are running. A forked child has none of them, so the high half
 * holds the fd_epoch in which they were counted. */
static _Atomic uint64_t own_threads;

static unsigned count_of(uint64_t tally)
{
    return tally >> 32 == fd_epoch ? (uint32_t)tally : 0;
}

static void count_own_threads(int change)
{
    uint64_t old = own_threads;

    while (!atomic_compare_exchange_weak(
        &own_threads, &old, (uint64_t)fd_epoch << 32 | (count_of(old) + (unsigned)change)))
        continue;
}

int thread_start(pthread_t *thread, const char *name, void *(*run)(void *arg), void *arg)
{
    sigset_t all, before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, NULL, run, arg);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error)
        return fail(error, "%s", strerror(error));
    pthread_setname_np(*thread, name);
    count_own_threads(1);
    return 0;
}

void thread_join(pthread_t thread)
{
    count_own_threads(-1);
    pthread_join(thread, NULL);
}

bool thread_is_alone(void)
{
    static const char label[] = "\nThreads:";
    char status[8 * KIB];

    if (text_read_file("/proc/self/status", status, sizeof status) < 0)
        return false;
    const char *line = strstr(status, label);
    return line && strtoul(line + strlen(label), NULL, 10) == 1 + count_of(own_threads);
}

bool thread_lock_briefly(pthread_mutex_t *lock)
{
    struct timespec limit;

    clock_gettime(CLOCK_REALTIME, &limit);
    limit.tv_sec++;
    return pthread_mutex_timedlock(lock, &limit) == 0;
}
