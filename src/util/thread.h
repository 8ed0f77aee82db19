/* The process's threads. */
#ifndef WIREUP_UTIL_THREAD_H
#define WIREUP_UTIL_THREAD_H

#include "util/util.h"

#include <pthread.h>
#include <sys/types.h>

/* The kernel's id of the calling thread. Only a thread's first call asks the kernel. */
pid_t thread_id(void);

/* Tells the living threads apart in one instruction, and is never 0. */
static ALWAYS_INLINE uintptr_t thread_pointer(void)
{
#if defined(__x86_64__) && !defined(__ILP32__)
    uintptr_t pointer;
    __asm__("mov %%fs:0, %0" : "=r"(pointer));
    return pointer;
#elif defined(__aarch64__)
    return (uintptr_t)__builtin_thread_pointer();
#else
    return (uintptr_t)pthread_self();
#endif
}

/* For each turn of a loop that spins. */
static inline void cpu_relax(void)
{
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* Sleeps while *word is `value`, until futex_wake or the deadline; it may also return for no
 * reason. False if the deadline had already passed. */
bool futex_wait(_Atomic uint32_t *word, uint32_t value, int64_t deadline);

/* Wakes one thread. The word need not exist any more, since the kernel does not read it. */
void futex_wake(_Atomic uint32_t *word);

bool thread_is_alive(pid_t id);

/* Starts a thread of the library's own, with every signal blocked. Returns 0 or an error. */
int thread_start(pthread_t *thread, const char *name, void *(*run)(void *arg), void *arg);
void thread_join(pthread_t thread);

/* Whether the caller is known to be the only thread, apart from those of thread_start. */
bool thread_is_alone(void);

/* Gives up after a second, since a signal may have interrupted this thread while it held `lock`. */
bool thread_lock_briefly(pthread_mutex_t *lock);

#endif
