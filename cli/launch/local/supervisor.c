/* The supervisor process, its watchdog and its descendants. */
#include "launch/local/supervisor.h"

#include "bootstrap/launcher_env.h"
#include "launch/local/spawn.h"
#include "util/error.h"
#include "util/text.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

/* ---- Signalling all descendants ---- */

struct process {
    pid_t pid, parent;
};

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

int descendants_signal(int number)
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

void descendants_kill(void)
{
    /* One may fork between the listing and the signal, so go on until none is left. */
    while (descendants_signal(SIGKILL) > 0) {
        bool reaped = false;
        while (waitpid(-1, NULL, WNOHANG) > 0)
            reaped = true;
        if (!reaped)
            usleep(1000);
    }
}

/* ---- The watchdog ---- */

static void choose_signals(sigset_t *set)
{
    static const int always[] = {SIGINT, SIGTERM, SIGQUIT, SIGUSR1, SIGUSR2, SIGCHLD, SIGPIPE};
    struct sigaction hangup;

    sigemptyset(set);
    for (size_t i = 0; i < COUNT_OF(always); i++)
        sigaddset(set, always[i]);
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN) /* nohup */
        sigaddset(set, SIGHUP);
}

static int forward_signals(pid_t supervisor, int signal_pipe, const sigset_t *signals)
{
    siginfo_t info;
    int status;

    while (waitpid(supervisor, &status, WNOHANG) != supervisor) {
        int number = sigwaitinfo(signals, &info);
        if (number < 0 || number == SIGCHLD || number == SIGPIPE)
            continue;
        struct forwarded_signal message = {0};
        message.number = number;
        /* A hangup may reach the session's leader alone. */
        message.from_terminal = info.si_code == SI_KERNEL && number != SIGHUP;
        if (write(signal_pipe, &message, sizeof message) < 0)
            continue; /* the supervisor is ending */
    }
    if (WIFEXITED(status))
        return WEXITSTATUS(status);
    descendants_kill();
    return STATUS_SIGNAL + WTERMSIG(status);
}

/* ---- The supervisor ---- */

static bool reap(struct supervisor *supervisor, pid_t which)
{
    int status;
    pid_t pid = waitpid(which, &status, WNOHANG);

    if (pid > 0 && supervisor->ranks)
        supervisor->ranks->child_ended(supervisor->ranks, pid, status);
    return pid > 0;
}

static void on_sigchld(struct watch *watch, uint32_t events)
{
    struct supervisor *supervisor = container_of(watch, struct supervisor, sigchld);
    struct signalfd_siginfo first;

    (void)events;
    if (read(watch->fd, &first, sizeof first) < 0)
        return;
    /* The signal names the first child to end. Report that one first, since it may be why the
     * others ended. */
    if (first.ssi_pid)
        reap(supervisor, (pid_t)first.ssi_pid);
    while (reap(supervisor, -1))
        continue;
}

static void on_forwarded(struct watch *watch, uint32_t events)
{
    struct supervisor *supervisor = container_of(watch, struct supervisor, signals);
    struct forwarded_signal signal = {.number = SIGKILL};
    ssize_t size = read(watch->fd, &signal, sizeof signal);

    (void)events;
    if (size == 0)
        poller_discard(&supervisor->poller, watch);
    if (size >= 0)
        supervisor->on_signal(supervisor, signal);
}

static int open_poller(struct supervisor *supervisor, int signal_pipe)
{
    struct poller *poller = &supervisor->poller;
    sigset_t child;

    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    int rc, fd = signalfd(-1, &child, SFD_CLOEXEC | SFD_NONBLOCK);
    if (fd < 0)
        return fail_errno("cannot create a signalfd");
    if ((rc = poller_open(poller)) < 0 ||
        (rc = poller_add(poller, &supervisor->sigchld, fd, EPOLLIN, on_sigchld)) < 0)
        return rc;
    return poller_add(poller, &supervisor->signals, signal_pipe, EPOLLIN, on_forwarded);
}

static int supervise(struct supervisor *supervisor, int signal_pipe)
{
    prctl(PR_SET_CHILD_SUBREAPER, 1); /* a child does not inherit it */
    if (open_poller(supervisor, signal_pipe) < 0) {
        say("%s", error_text());
        return STATUS_CANNOT_RUN;
    }
    int status = supervisor->run(supervisor);
    poller_close(&supervisor->poller);
    return status;
}

int run_under_watchdog(struct supervisor *supervisor)
{
    sigset_t signals;
    int signal_pipe[2];

    if (pipe2(signal_pipe, O_CLOEXEC | O_NONBLOCK) < 0)
        return fail_errno("cannot create a pipe");
    signal(SIGCHLD, SIG_DFL); /* if it came ignored, no status could be collected */
    choose_signals(&signals);
    spawn_block_signals(&signals);
    prctl(PR_SET_CHILD_SUBREAPER, 1); /* orphans become our children, so that none slips away */

    pid_t child = fork();
    if (child == 0) {
        close(signal_pipe[1]);
        exit(supervise(supervisor, signal_pipe[0]));
    }
    int rc = child < 0 ? fail_errno("cannot start a process") : 0;
    close(signal_pipe[0]);
    if (rc == 0)
        rc = forward_signals(child, signal_pipe[1], &signals);
    close(signal_pipe[1]);
    return rc;
}
