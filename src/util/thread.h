/* What code that runs at exit needs to know of the process's threads. */
#ifndef WIREUP_UTIL_THREAD_H
#define WIREUP_UTIL_THREAD_H

#include "util/util.h"

#include <pthread.h>
#include <sys/types.h>

/* The kernel's id of the calling thread. Only a thread's first call asks the kernel. */
pid_t thread_id(void);

bool thread_is_alive(pid_t id);

/* Gives up after a second, since a signal may have interrupted this thread while it held `lock`. */
bool thread_lock_briefly(pthread_mutex_t *lock);

#endif
