/* To preload. Resets the TCP connection of a chosen write, which loses all of that write, half of
 * it or none, by turns. The process is told that all went well, as behind a firewall. */
#include <netinet/in.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The program sets these: so many writes from now comes a reset, and then after so many another. */
long resets_first, resets_second;
long resets_done;

static bool is_chosen(int fd)
{
    struct sockaddr_storage other;
    int protocol = 0;

    if (!resets_first)
        return false;
    getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &(socklen_t){sizeof protocol});
    if (protocol != IPPROTO_TCP ||
        getpeername(fd, (struct sockaddr *)&other, &(socklen_t){sizeof other}) < 0 ||
        --resets_first)
        return false;
    resets_first = resets_second;
    resets_second = 0;
    return true;
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    if (!is_chosen(fd))
        return syscall(SYS_sendmsg, fd, message, flags);
    const struct iovec *first = message->msg_iov;
    size_t passed = first->iov_len * (size_t)(resets_done++ % 3) / 2;

    syscall(SYS_sendto, fd, first->iov_base, passed, flags, NULL, 0);
    if (connect(fd, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr)) < 0)
        abort();
    return (ssize_t)first->iov_len;
}

ssize_t send(int fd, const void *buf, size_t n, int flags)
{
    struct iovec piece = {(void *)buf, n};

    return sendmsg(fd, &(struct msghdr){.msg_iov = &piece, .msg_iovlen = 1}, flags);
}
