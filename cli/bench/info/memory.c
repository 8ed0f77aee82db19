/* What `info` says of shared memory. It tries the system calls, since no setting tells it all. */
#include "bench/info/info.h"

#include "util/text.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

static int try_memfd(void)
{
    return memfd_create("wireup-info", MFD_CLOEXEC | MFD_ALLOW_SEALING) < 0 ? errno : 0;
}

/* Yama lets a child read its parent on the same terms as one rank reads another. */
static int try_cma(void)
{
    static char theirs = 1;
    char ours;

    return process_vm_readv(getppid(), &(struct iovec){&ours, 1}, 1, &(struct iovec){&theirs, 1}, 1,
                            0) < 0
               ? errno
               : 0;
}

/* NULL if it works. It runs in a child, since seccomp may answer by killing the caller. */
static const char *refusal(int (*trial)(void))
{
    int status;
    pid_t child = fork();

    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        _exit(trial());
    }
    if (child < 0 || waitpid(child, &status, 0) < 0)
        return strerror(errno);
    if (WIFSIGNALED(status))
        return strsignal(WTERMSIG(status));
    return WEXITSTATUS(status) ? strerror(WEXITSTATUS(status)) : NULL;
}

static const char *cma_advice(long yama, bool seccomp)
{
    if (seccomp && yama < 1)
        return "Allow process_vm_readv and process_vm_writev in the seccomp profile. If it kills "
               "callers, set single_copy=off.";
    if (yama == 1)
        return "Yama restricts it to related processes. Ranks that one launcher or script starts "
               "are not affected; for others, set the sysctl kernel.yama.ptrace_scope to 0.";
    if (yama > 1)
        return "Yama forbids it: lower the sysctl kernel.yama.ptrace_scope.";
    return "A security module or a sandbox forbids it, or the kernel was built without it.";
}

json_t *info_shared_memory(struct report *report)
{
    char text[16];
    long yama = -1;
    bool seccomp = prctl(PR_GET_SECCOMP) > 0;

    signal(SIGCHLD, SIG_DFL);
    if (text_read_file("/proc/sys/kernel/yama/ptrace_scope", text, sizeof text) > 0)
        text_to_int(text, 0, 3, &yama);

    const char *no_memfd = refusal(try_memfd), *no_cma = refusal(try_cma);
    if (no_memfd)
        report_finding(
            report,
            (struct finding){"memfd", NULL, "Allow memfd_create in the seccomp profile.", true},
            "memfd_create fails (%s), so ranks on this host must use TCP", no_memfd);
    if (no_cma)
        report_finding(
            report, (struct finding){"cma", NULL, cma_advice(yama, seccomp), true},
            "process_vm_readv fails (%s), so large messages on this host are copied twice", no_cma);
    return json_pack("{sb sb so sb}", "memfd", !no_memfd, "cma", !no_cma, "yama_ptrace_scope",
                     yama < 0 ? json_null() : json_integer(yama), "seccomp", seccomp);
}
