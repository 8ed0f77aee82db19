/* Starts and watches a rank's threads. */
#include "support/threads.h"

#include <sys/syscall.h>

#include "support/case.h"

enum { THREADS_MAX = 64, STILL_FOR_US = 5000, CALLER_PAUSE_US = 1000 };

static void *run_thread(void *arg)
{
    struct thread *thread = arg;

    thread->id = (pid_t)syscall(SYS_gettid);
    thread->run(thread->index);
    return NULL;
}

void thread_begin(struct thread *thread, void (*run)(int index), int index)
{
    pthread_attr_t attributes;

    *thread = (struct thread){.run = run, .index = index};
    OK(pthread_attr_init(&attributes));
    OK(pthread_attr_setstacksize(&attributes, 1 << 20)); /* a sanitizer keeps its state there */
    OK(pthread_create(&thread->handle, &attributes, run_thread, thread));
    OK(pthread_attr_destroy(&attributes));
}

void thread_end(struct thread *thread)
{
    OK(pthread_join(thread->handle, NULL));
}

void in_threads(int count, void (*run)(int index))
{
    struct thread threads[THREADS_MAX];

    AT_MOST(count, THREADS_MAX);
    for (int i = 0; i < count; i++)
        thread_begin(&threads[i], run, i);
    for (int i = 0; i < count; i++)
        thread_end(&threads[i]);
}

/* The text after "field:" and its tab. */
static void read_status(pid_t id, const char *field, char value[256])
{
    char path[64], line[256];
    size_t length = strlen(field);

    snprintf(path, sizeof path, "/proc/self/task/%d/status", id);
    FILE *file = fopen(path, "re");
    CHECK(file);
    *value = 0;
    while (fgets(line, sizeof line, file))
        if (strncmp(line, field, length) == 0 && line[length] == ':')
            snprintf(value, 256, "%s", line + length + 2);
    fclose(file);
    CHECK(*value);
}

long thread_status(pid_t id, const char *field)
{
    char value[256];

    read_status(id, field, value);
    return (long)strtoul(value, NULL, strncmp(field, "Sig", 3) == 0 ? 16 : 10);
}

void await_sleep(const struct thread *thread)
{
    char state[256] = "";

    while (!thread->id)
        usleep(100);
    for (long before = -1, sleeps;; before = sleeps) {
        read_status(thread->id, "State", state);
        sleeps = *state == 'S' ? thread_status(thread->id, "voluntary_ctxt_switches") : -1;
        if (sleeps >= 0 && sleeps == before)
            return;
        usleep(STILL_FOR_US);
    }
}

bool has_progress_thread(void)
{
    const char *value = getenv("WIREUP_PROGRESS");

    return value && strcmp(value, "thread") == 0;
}

/* ---- Companions. Each waits for a watch of this rank, which only wu_cancel ends. ---- */

enum { WAITER, CALLER, COMPANIONS };

static struct thread companions[COMPANIONS];
static wu_request *watches[COMPANIONS];
static pid_t companions_process; /* 0 if they do not run */

static void accompany(int index)
{
    wu_request *watch = watches[index];
    int rc;

    for (int turn = 0; (rc = wu_wait(&watch, NULL, index == WAITER ? WU_FOREVER : turn % 2));
         turn++) {
        if (rc == -ECANCELED)
            return;
        EQUAL(rc, -ETIMEDOUT);
        CHECK(wu_peer_info(job, turn % ranks, "state"));
        usleep(CALLER_PAUSE_US);
    }
    CHECK(!"this rank's own watch has ended");
}

void companions_start(void)
{
    companions_process = getpid();
    for (int i = 0; i < COMPANIONS; i++) {
        OK(wu_watch(job, me, &watches[i]));
        thread_begin(&companions[i], accompany, i);
    }
}

void companions_stop(void)
{
    for (int i = 0; i < COMPANIONS && companions_process == getpid(); i++) {
        OK(wu_cancel(watches[i]));
        thread_end(&companions[i]);
    }
    companions_process = 0;
}
