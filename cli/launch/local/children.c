/* Reaps this process's children. */
#include "launch/local/children.h"

#include "util/error.h"

#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

static void on_deaths(struct watch *watch, uint32_t events)
{
    struct children *children = container_of(watch, struct children, watch);
    struct signalfd_siginfo first;
    int status;
    pid_t pid;

    (void)events;
    if (read(watch->fd, &first, sizeof first) < 0)
        return;
    /* The signal names the first to end. Those that ended after it may only be its victims. */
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
