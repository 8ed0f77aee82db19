/* Counts the bytes that pass through sockets, for which the kernel keeps no figure by process.
 * It is preloaded. A launcher's counts go to the file that TRAFFIC_FILE names. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "traffic.h"
#include "transport/frame.h"

static struct traffic own;
struct traffic *traffic = &own;

__attribute__((constructor)) static void open_file(void)
{
    const char *path = getenv("TRAFFIC_FILE");
    int fd = path && !getenv("WIREUP_RANK") ? open(path, O_RDWR) : -1;

    if (fd < 0)
        return;
    traffic = mmap(NULL, sizeof *traffic, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (traffic == MAP_FAILED)
        abort();
    close(fd);
}

static ssize_t count_sent(long bytes)
{
    traffic->sent += bytes > 0 ? (uint64_t)bytes : 0;
    traffic->writes += bytes > 0;
    return bytes;
}

static ssize_t count_received(long bytes)
{
    traffic->received += bytes > 0 ? (uint64_t)bytes : 0;
    return bytes;
}

/* Writes stand for the rounds of a collective, so a link's late acknowledgement is not one. */
ssize_t send(int fd, const void *bytes, size_t size, int flags)
{
    ssize_t sent = count_sent(syscall(SYS_sendto, fd, bytes, size, flags, NULL, 0));

    traffic->writes -= sent > 0 && size == FRAME_LONG_SIZE && *(const uint8_t *)bytes == FRAME_ACK;
    return sent;
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    return count_sent(syscall(SYS_sendmsg, fd, message, flags));
}

ssize_t recv(int fd, void *bytes, size_t size, int flags)
{
    return count_received(syscall(SYS_recvfrom, fd, bytes, size, flags, NULL, NULL));
}

ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
    return count_received(syscall(SYS_recvmsg, fd, message, flags));
}
