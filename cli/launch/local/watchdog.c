/* Splits a process into a watchdog and a supervisor. */
#include "launch/local/watchdog.h"

#include "common/common.h"
#include "launch/local/descendants.h"

#include "util/error.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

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

static int supervise(struct supervisor *supervisor, int signal_pipe)
{
    struct poller *poller = &supervisor->poller;

    adopt_orphans();
    if (poller_open(poller) < 0 ||
        poller_add(poller, &supervisor->signals, signal_pipe, EPOLLIN, on_forwarded) < 0) {
        say("%s", error_text());
        return STATUS_CANNOT_RUN;
    }
    int status = supervisor->run(supervisor);
    poller_close(poller);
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
    sigprocmask(SIG_BLOCK, &signals, &supervisor->mask);
    adopt_orphans();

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
