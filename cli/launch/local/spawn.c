/* Starts one process. */
#include "launch/local/spawn.h"

#include "bootstrap/run_server.h"
#include "util/error.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STATUS_NOT_EXECUTED = 127, SPARE_DESCRIPTORS = 64 };

/* As the user started us, and so as the processes that we start should have them. */
static sigset_t original_mask;
static struct rlimit original_descriptors;

/* Runs on the parent's memory, so it makes system calls and nothing else. Returns on failure. */
static void exec_child(const struct spawn *spawn, pid_t parent)
{
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() != parent)
        return;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (spawn->standard[fd] >= 0 && dup2(spawn->standard[fd], fd) < 0)
            return;
    if (spawn->own_session && setsid() < 0)
        return;
    if (spawn->inherited >= 0 && fcntl(spawn->inherited, F_SETFD, 0) < 0)
        return;
    if (spawn->cpus && sched_setaffinity(0, spawn->cpus_size, spawn->cpus) < 0)
        return;
    setrlimit(RLIMIT_NOFILE, &original_descriptors);
    sigprocmask(SIG_SETMASK, &original_mask, NULL);
    execvp(spawn->program[0], spawn->program);
}

static int explain(const char *program, int error)
{
    const char *advice = "";

    if (error == ENOENT && access(program, F_OK) == 0)
        advice = strchr(program, '/') ? ". The file exists, so its interpreter is missing"
                                      : ". It is not in PATH: write ./ before its name";
    else if (error == EACCES)
        advice = ". It must be a file that you may execute";
    return fail(error, "cannot execute %s: %s%s", program, strerror(error), advice);
}

pid_t spawn_process(const struct spawn *spawn)
{
    volatile int error = 0;
    pid_t parent = getpid();

    /* posix_spawn cannot set a death signal, a limit or CPUs, and fork is slower. */
    // NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork)
    pid_t pid = vfork();
    if (pid == 0) {
        exec_child(spawn, parent);
        error = errno;
        _exit(STATUS_NOT_EXECUTED);
    }
    // NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork)
    if (pid < 0)
        return fail_errno("cannot start another process (see ulimit -u and the cgroup's pids.max)");
    if (!error)
        return pid;
    waitpid(pid, NULL, 0);
    return explain(spawn->program[0], error);
}

void spawn_block_signals(const sigset_t *signals)
{
    sigprocmask(SIG_BLOCK, signals, &original_mask);
}

int spawn_make_room(int count, const char *thing, int each)
{
    long need = (long)each * count + SPARE_DESCRIPTORS;

    getrlimit(RLIMIT_NOFILE, &original_descriptors);
    long limit = raise_descriptor_limit();
    if (limit >= need)
        return 0;
    return fail(EMFILE,
                "starting %d %s%s takes %ld descriptors, and the hard limit (RLIMIT_NOFILE) "
                "is %ld: raise it with ulimit -Hn or in limits.conf, or start fewer ranks",
                count, thing, plural(count), need, limit);
}

const char *spawn_describe_end(int wait_status)
{
    if (WIFEXITED(wait_status))
        return keep_format("exited with status %d", WEXITSTATUS(wait_status));
    return keep_format("was killed by signal %d (%s)", WTERMSIG(wait_status),
                       strsignal(WTERMSIG(wait_status)));
}

void spawn_forget_outer_job(void)
{
    static const char *const stale[] = {"WIREUP_RANK", "WIREUP_SIZE", "WIREUP_ROOT", "WIREUP_BOOT",
                                        RUN_CONTACT_VARIABLE};

    for (size_t i = 0; i < COUNT_OF(stale); i++)
        unsetenv(stale[i]);
}
