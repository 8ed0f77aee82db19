/* Signals and reaps this process's descendants. */
#include "launch/local/descendants.h"

#include "bootstrap/launcher_env.h"
#include "common/common.h"
#include "util/error.h"
#include "util/text.h"

#include <dirent.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

struct process {
    pid_t pid, parent;
};

void adopt_orphans(void)
{
    prctl(PR_SET_CHILD_SUBREAPER, 1);
}

/* After `unshare --pid` without a new /proc, its numbers would name other processes. */
static bool proc_is_ours(void)
{
    char link[16] = "";

    return readlink("/proc/self", link, sizeof link - 1) > 0 && strtol(link, NULL, 10) == getpid();
}

static size_t list_processes(DIR *proc, struct process **list)
{
    size_t count = 0, capacity = 0;
    long pid;

    for (const struct dirent *entry; (entry = readdir(proc));) {
        if (!text_to_int(entry->d_name, 1, INT_MAX, &pid))
            continue;
        if (count == capacity) {
            capacity = 2 * capacity + 256;
            struct process *grown = realloc(*list, capacity * sizeof *grown);
            if (!grown)
                break;
            *list = grown;
        }
        (*list)[count++] = (struct process){(pid_t)pid, process_parent(pid)};
    }
    return count;
}

static int by_pid(const void *a, const void *b)
{
    return ((const struct process *)a)->pid - ((const struct process *)b)->pid;
}

static bool descends(const struct process *process, pid_t from, struct process *list, size_t count)
{
    /* The list is not of one instant, so reused pids could make a cycle. */
    for (size_t steps = 0; process && steps < count; steps++) {
        if (process->parent == from)
            return true;
        process =
            bsearch(&(struct process){.pid = process->parent}, list, count, sizeof *list, by_pid);
    }
    return false;
}

/* Returns how many took the signal, or -1. */
static int signal_descendants(int number)
{
    DIR *proc = proc_is_ours() ? opendir("/proc") : NULL;
    struct process *list = NULL;
    pid_t self = getpid();
    int taken = 0;

    if (!proc)
        return -1;
    size_t count = list_processes(proc, &list);
    closedir(proc);
    if (count)
        qsort(list, count, sizeof *list, by_pid);
    for (size_t i = 0; i < count; i++)
        if (descends(&list[i], self, list, count) && kill(list[i].pid, number) == 0)
            taken++;
    free(list);
    return taken;
}

bool descendants_signal(int number)
{
    return signal_descendants(number) >= 0;
}

void descendants_kill(void)
{
    /* One may fork between the listing and the signal, so go on until none is left. */
    while (signal_descendants(SIGKILL) > 0) {
        bool reaped = false;
        while (waitpid(-1, NULL, WNOHANG) > 0)
            reaped = true;
        if (!reaped)
            usleep(1000);
    }
}

/* ---- Reaping ---- */

static void on_deaths(struct watch *watch, uint32_t events)
{
    struct children *children = container_of(watch, struct children, watch);
    struct signalfd_siginfo first;
    int status;
    pid_t pid;

    (void)events;
    if (read(watch->fd, &first, sizeof first) < 0)
        return;
    /* The signal names the first child to end. Report that one first, since it may be why the
     * others ended. */
    if (first.ssi_pid && (pid = waitpid((pid_t)first.ssi_pid, &status, WNOHANG)) > 0)
        children->ended(children, pid, status);
    while ((pid = waitpid(-1, &status, WNOHANG)) > 0)
        children->ended(children, pid, status);
}

int children_watch(struct children *children, struct poller *poller,
                   void (*ended)(struct children *children, pid_t pid, int wait_status))
{
    sigset_t child;

    children->ended = ended;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    int fd = signalfd(-1, &child, SFD_CLOEXEC | SFD_NONBLOCK);
    if (fd < 0)
        return fail_errno("cannot create a signalfd");
    int rc = poller_add(poller, &children->watch, fd, EPOLLIN, on_deaths);
    if (rc < 0)
        close(fd);
    return rc;
}

bool children_remain(void)
{
    siginfo_t info;

    return waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
}
