/* All of this process's descendants. */
#include "launch/local/descendants.h"

#include "common/common.h"

#include "bootstrap/launcher_env.h"
#include "util/text.h"

#include <dirent.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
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
