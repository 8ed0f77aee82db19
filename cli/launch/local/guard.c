/* Splits the launcher in two. */
#include "launch/local/guard.h"

#include "common.h"
#include "launch/local/family.h"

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

static int relay_until_end(pid_t keeper, int relay, const sigset_t *signals)
{
    siginfo_t info;
    int status;

    while (waitpid(keeper, &status, WNOHANG) != keeper) {
        int number = sigwaitinfo(signals, &info);
        if (number < 0 || number == SIGCHLD || number == SIGPIPE)
            continue;
        struct relayed_signal message = {0};
        message.number = number;
        /* A hangup may reach the session's leader alone. */
        message.from_terminal = info.si_code == SI_KERNEL && number != SIGHUP;
        if (write(relay, &message, sizeof message) < 0)
            continue; /* the keeper is ending */
    }
    if (WIFEXITED(status))
        return WEXITSTATUS(status);
    family_kill();
    return STATUS_SIGNAL + WTERMSIG(status);
}

int guard_run(int (*keep)(void *arg, int relay, const sigset_t *mask), void *arg)
{
    sigset_t signals, before;
    int relay[2];

    if (pipe2(relay, O_CLOEXEC | O_NONBLOCK) < 0)
        return fail_errno("cannot create a pipe");
    signal(SIGCHLD, SIG_DFL); /* if it came ignored, no status could be collected */
    choose_signals(&signals);
    sigprocmask(SIG_BLOCK, &signals, &before);
    family_adopt_orphans();

    pid_t keeper = fork();
    if (keeper == 0) {
        close(relay[1]);
        family_adopt_orphans();
        exit(keep(arg, relay[0], &before));
    }
    int rc = keeper < 0 ? fail_errno("cannot start a process") : 0;
    close(relay[0]);
    if (rc == 0)
        rc = relay_until_end(keeper, relay[1], &signals);
    close(relay[1]);
    return rc;
}
