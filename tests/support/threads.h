/* Threads of a rank. */
#ifndef TESTS_THREADS_H
#define TESTS_THREADS_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/types.h>

struct thread {
    pthread_t handle;
    void (*run)(int index);
    int index;
    _Atomic pid_t id;
};

void thread_begin(struct thread *thread, void (*run)(int index), int index);
void thread_end(struct thread *thread);

/* Runs `run` on so many new threads at once, and waits for them. */
void in_threads(int count, void (*run)(int index));

/* A number from the thread's status file in /proc, such as "voluntary_ctxt_switches". */
long thread_status(pid_t id, const char *field);

/* Returns once the thread has slept for a while without waking. */
void await_sleep(const struct thread *thread);

/* Whether the environment asks for progress=thread. */
bool has_progress_thread(void);

/* The runner's --companions: while the case runs, one more thread waits on its job and another
 * keeps making calls. So any wait of the case may be advanced and ended by another thread. */
void companions_start(void);
void companions_stop(void);

#endif
