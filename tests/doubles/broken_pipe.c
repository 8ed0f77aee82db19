/* To preload on soft-iWARP. That driver raises SIGPIPE in a call that makes it send, if the other
 * end has just gone. Here every such call does, and the first of each kind prints its name.
 * On the double of libibverbs, so does every word to its fabric. */
#include <limits.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_cm.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct call {
    const char *device, *name;
    uint32_t command;
    bool is_seen;
} calls[] = {{"uverbs", "post_send", IB_USER_VERBS_CMD_POST_SEND, false},
             {"rdma_cm", "connect", RDMA_USER_CM_CMD_CONNECT, false},
             {"rdma_cm", "accept", RDMA_USER_CM_CMD_ACCEPT, false},
             {"rdma_cm", "reject", RDMA_USER_CM_CMD_REJECT, false}};

static bool is_device(int fd, const char *device)
{
    char link[32], target[PATH_MAX] = "";

    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return readlink(link, target, sizeof target - 1) > 0 && strstr(target, device);
}

static void break_pipe(struct call *call)
{
    if (!call->is_seen)
        dprintf(STDOUT_FILENO, "SIGPIPE in %s\n", call->name);
    call->is_seen = true;
    raise(SIGPIPE);
}

ssize_t write(int fd, const void *buf, size_t n)
{
    for (struct call *call = calls; call < calls + sizeof calls / sizeof *calls; call++) {
        if (n >= sizeof call->command && memcmp(buf, &call->command, sizeof call->command) == 0 &&
            is_device(fd, call->device))
            break_pipe(call);
    }
    return syscall(SYS_write, fd, buf, n);
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    static struct call call = {.name = "the double"};
    int type = 0;

    if (getenv("VERBS_DOUBLE_FABRIC"))
        getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type});
    if (type == SOCK_SEQPACKET)
        break_pipe(&call);
    return syscall(SYS_sendmsg, fd, message, flags);
}
