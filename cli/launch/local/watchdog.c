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

int run_under_watchdog(int (*supervise)(void *arg, int signal_pipe, const sigset_t *mask),
                       void *arg)
{
    sigset_t signals, before;
    int signal_pipe[2];

    if (pipe2(signal_pipe, O_CLOEXEC | O_NONBLOCK) < 0)
        return fail_errno("cannot create a pipe");
    signal(SIGCHLD, SIG_DFL); /* if it came ignored, no status could be collected */
    choose_signals(&signals);
    sigprocmask(SIG_BLOCK, &signals, &before);
    adopt_orphans();

    pid_t supervisor = fork();
    if (supervisor == 0) {
        close(signal_pipe[1]);
        adopt_orphans();
        exit(supervise(arg, signal_pipe[0], &before));
    }
    int rc = supervisor < 0 ? fail_errno("cannot start a process") : 0;
    close(signal_pipe[0]);
    if (rc == 0)
        rc = forward_signals(supervisor, signal_pipe[1], &signals);
    close(signal_pipe[1]);
    return rc;
}
