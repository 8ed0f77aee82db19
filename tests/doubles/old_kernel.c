/* To preload. Refuses what Linux 4.18 and gVisor refuse, and prints what it refuses. It also prints
 * the number of datagrams in each segmented send that it lets through. */
#include <errno.h>
#include <netinet/in.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../../src/util/linux.h"

enum { UDP_MAX_SEGMENTS = 64, IP_AND_UDP_HEADERS = 28 };

static int refuse(const char *what, int error)
{
    dprintf(STDERR_FILENO, "refused %s\n", what);
    errno = error;
    return -1;
}

int memfd_create(const char *name, unsigned flags)
{
    return flags & MFD_NOEXEC_SEAL ? refuse("MFD_NOEXEC_SEAL", EINVAL)
                                   : (int)syscall(SYS_memfd_create, name, flags);
}

int fcntl(int fd, int cmd, ...)
{
    va_list more;

    va_start(more, cmd);
    long argument = va_arg(more, long);
    va_end(more);
    return cmd == F_ADD_SEALS && argument & F_SEAL_FUTURE_WRITE
               ? refuse("F_SEAL_FUTURE_WRITE", EINVAL)
               : (int)syscall(SYS_fcntl, fd, cmd, argument);
}

int setsockopt(int fd, int level, int optname, const void *optval, socklen_t optlen)
{
    if (level == SOL_UDP && optname == UDP_GRO)
        return refuse("UDP_GRO", ENOPROTOOPT);
    if ((level == SOL_IP || level == SOL_IPV6) && optname == MCAST_JOIN_GROUP)
        return refuse("MCAST_JOIN_GROUP", ENOPROTOOPT);
    return (int)syscall(SYS_setsockopt, fd, level, optname, optval, optlen);
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    const struct cmsghdr *control = CMSG_FIRSTHDR(message);

    if (control && control->cmsg_level == SOL_UDP && control->cmsg_type == UDP_SEGMENT) {
        size_t size = 0;
        uint16_t each;
        memcpy(&each, CMSG_DATA(control), sizeof each);
        for (size_t i = 0; i < message->msg_iovlen; i++)
            size += message->msg_iov[i].iov_len;
        if (size + IP_AND_UDP_HEADERS > (size_t)each * UDP_MAX_SEGMENTS)
            return refuse("a full burst", EINVAL);
        dprintf(STDERR_FILENO, "segments %zu\n", (size + each - 1) / each);
    }
    return syscall(SYS_sendmsg, fd, message, flags);
}
