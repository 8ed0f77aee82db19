/* Non-blocking stream sockets. */
#include "net/socket.h"

#include "net/liveness.h"
#include "util/clock.h"
#include "util/error.h"
#include "util/fd.h"
#include "util/linux.h"

#include <limits.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

enum { FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC, PORT_TRIES = 32 };

union fd_message {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int))];
};

static void set_option(int fd, int level, int name, int value)
{
    setsockopt(fd, level, name, &value, sizeof value);
}

static int close_and_fail(int *fd)
{
    fd_close(fd);
    return error_negate(errno);
}

static int listen_at(const struct address *address)
{
    int fd = FD_OPEN(socket(address->any.sa_family, SOCK_STREAM | FLAGS, 0));

    if (fd < 0)
        return close_and_fail(&fd);
    if (address_is_ip(address) && address_port(address))
        set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    if (address->any.sa_family == AF_INET6)
        set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    if (bind(fd, &address->any, address->size) < 0 || listen(fd, INT_MAX) < 0)
        return close_and_fail(&fd);
    /* Containers map users differently. The directory's mode and the handshake keep others out. */
    if (address->any.sa_family == AF_UNIX && address->local.sun_path[0])
        chmod(address->local.sun_path, 0666);
    return fd;
}

int socket_listen(const struct address *address)
{
    int fd = listen_at(address);
    struct address v4;

    if (fd != -EAFNOSUPPORT || address->any.sa_family != AF_INET6 ||
        !IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr))
        return fd;
    address_from_text("0.0.0.0", address_port(address), &v4);
    return listen_at(&v4);
}

/* Returns the port, which the first address chooses if `port` is 0. */
static int listen_at_port(const struct address *addresses, int count, int port, int *fds)
{
    int opened = 0, rc = -EADDRNOTAVAIL;

    for (int i = 0; i < count; i++) {
        struct address address = addresses[i];
        address_set_port(&address, port);
        rc = socket_listen(&address);
        fds[i] = rc < 0 ? -1 : rc;
        if (rc >= 0 && socket_local_address(rc, &address)) {
            port = address_port(&address);
            opened++;
        } else if (rc != -EADDRNOTAVAIL && rc != -EAFNOSUPPORT) {
            for (int j = 0; j <= i; j++)
                fd_close(&fds[j]);
            return rc < 0 ? rc : -EIO;
        }
    }
    return opened ? port : rc;
}

int socket_listen_all(const struct address *addresses, int count, int first, int last, int *fds)
{
    int tries = first ? last - first + 1 : PORT_TRIES, rc = -EADDRINUSE;
    /* Ranks on one host start at different places, so that N of them take N tries and not N². */
    int start = getpid() % tries;

    for (int i = 0; i < tries && rc == -EADDRINUSE; i++)
        rc = listen_at_port(addresses, count, first ? first + (start + i) % tries : 0, fds);
    if (rc == -EADDRINUSE && first)
        return fail(EADDRINUSE,
                    "every port of ports=%d-%d is in use: give two for each rank on this host",
                    first, last);
    errno = -rc;
    return rc < 0 ? fail_errno("cannot listen for TCP") : rc;
}

int socket_accept(int listener)
{
    int fd = (int)TEMP_FAILURE_RETRY(FD_OPEN(accept4(listener, NULL, NULL, FLAGS)));

    return fd < 0 ? error_negate(errno) : fd;
}

static int connect_through(int inherited)
{
    int ends[2] = {-1, -1};

    if (FD_OPEN(socketpair(AF_UNIX, SOCK_STREAM | FLAGS, 0, ends) < 0 ? -1 : ends[0]) < 0)
        return close_and_fail(&ends[1]);
    ssize_t rc = socket_write(inherited, &(struct iovec){"", 1}, 1, ends[1]);
    close(ends[1]);
    if (rc >= 0)
        return ends[0];
    fd_close(&ends[0]);
    return rc == -EPIPE ? -ECONNREFUSED : rc == -ETOOMANYREFS ? -EAGAIN : (int)rc;
}

int socket_connect(const struct address *address, const struct address *source)
{
    if (address->any.sa_family == AF_UNSPEC)
        return connect_through(address->inherited.fd);

    int fd = FD_OPEN(socket(address->any.sa_family, SOCK_STREAM | FLAGS, 0));
    if (fd >= 0 && source) /* or each connection would use up a port of its own */
        set_option(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
    if (fd < 0 || (source && bind(fd, &source->any, source->size) < 0) ||
        (connect(fd, &address->any, address->size) < 0 && errno != EINPROGRESS))
        return close_and_fail(&fd);
    return fd;
}

int socket_error(int fd)
{
    int error = 0;
    socklen_t size = sizeof error;

    return getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size) < 0 ? errno : error;
}

void socket_tune(int fd, int64_t peer_timeout)
{
    struct keepalive keepalive = liveness_keepalive(peer_timeout);

    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    /* Nothing can overtake what the kernel has taken, so it takes little more than it can send. */
    set_option(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, MIB);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, keepalive.idle);
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, keepalive.interval);
    set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, keepalive.count);
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
}

void socket_unpace_if_local(int fd, const struct address *local)
{
    static const char always_allowed[] = "reno";
    struct address remote;

    if (address_is_loopback(local) ||
        (socket_remote_address(fd, &remote) && address_same_ip(local, &remote)))
        setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, always_allowed, sizeof always_allowed - 1);
}

static bool get_info(int fd, struct tcp_info *info)
{
    socklen_t size = sizeof *info;

    return getsockopt(fd, IPPROTO_TCP, TCP_INFO, info, &size) == 0;
}

bool socket_abandoned(int fd, int64_t peer_timeout)
{
    struct tcp_info info;

    return socket_unacknowledged(fd) && get_info(fd, &info) &&
           (info.tcpi_retransmits || info.tcpi_probes) &&
           info.tcpi_last_ack_recv * MILLISECOND >= peer_timeout;
}

size_t socket_unacknowledged(int fd)
{
    struct tcp_info info;
    int bytes = 0;

    if (!get_info(fd, &info) || info.tcpi_state == TCP_CLOSE || ioctl(fd, SIOCOUTQ, &bytes) < 0)
        return 0;
    return (size_t)bytes;
}

bool socket_has_closed(int fd)
{
    struct tcp_info info;

    return get_info(fd, &info) && info.tcpi_state == TCP_CLOSE;
}

/* Linux doubles the size that it is given. */
void socket_make_room(int fd)
{
    int size = 0;

    if (getsockopt(fd, SOL_SOCKET, SO_SNDBUF, &size, &(socklen_t){sizeof size}) == 0)
        set_option(fd, SOL_SOCKET, SO_SNDBUF, size);
}

void socket_reset_on_close(int fd)
{
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
}

bool socket_local_address(int fd, struct address *address)
{
    struct address raw = {.size = sizeof raw.local};

    return getsockname(fd, &raw.any, &raw.size) == 0 && address_from_socket(&raw.any, address);
}

bool socket_remote_address(int fd, struct address *address)
{
    struct address raw = {.size = sizeof raw.local};

    return getpeername(fd, &raw.any, &raw.size) == 0 && address_from_socket(&raw.any, address);
}

int socket_crosses_hosts(int fd, const struct address *remote)
{
    struct address raw = {.size = sizeof raw.local}, local, accepted;

    if (remote && (!address_is_ip(remote) || address_is_loopback(remote)))
        return 0;
    if (getsockname(fd, &raw.any, &raw.size) < 0)
        return error_negate(errno);
    if (!address_from_socket(&raw.any, &local))
        return 0;
    if (!remote && !socket_remote_address(fd, &accepted))
        return -ENOTCONN;
    remote = remote ? remote : &accepted;
    return !address_is_loopback(remote) && !address_same_ip(&local, remote);
}

pid_t socket_peer_pid(int fd)
{
    struct ucred peer = {0};
    socklen_t size = sizeof peer;

    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 ? peer.pid : 0;
}

static ssize_t result(ssize_t count)
{
    return count < 0 ? error_negate(errno) : count;
}

ssize_t socket_write_bytes(int fd, const void *bytes, size_t size)
{
    return result(TEMP_FAILURE_RETRY(send(fd, bytes, size, MSG_NOSIGNAL | MSG_DONTWAIT)));
}

ssize_t socket_write_last(int fd, const void *bytes, size_t size)
{
    return result(
        TEMP_FAILURE_RETRY(send(fd, bytes, size, MSG_NOSIGNAL | MSG_DONTWAIT | MSG_MORE)));
}

ssize_t socket_write(int fd, const struct iovec *pieces, size_t count, int passed)
{
    struct msghdr message = {.msg_iov = (struct iovec *)pieces, .msg_iovlen = count};
    union fd_message control = {0};

    if (count == 1 && passed < 0)
        return socket_write_bytes(fd, pieces->iov_base, pieces->iov_len);
    if (passed >= 0) {
        control.header.cmsg_len = CMSG_LEN(sizeof passed);
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(control.space + CMSG_LEN(0), &passed, sizeof passed);
        message.msg_control = &control;
        message.msg_controllen = sizeof control;
    }
    return result(TEMP_FAILURE_RETRY(sendmsg(fd, &message, MSG_NOSIGNAL | MSG_DONTWAIT)));
}

ssize_t socket_read_bytes(int fd, void *bytes, size_t size)
{
    return result(TEMP_FAILURE_RETRY(recv(fd, bytes, size, MSG_DONTWAIT)));
}

ssize_t socket_read(int fd, const struct iovec *pieces, size_t count, int *passed)
{
    struct msghdr message = {.msg_iov = (struct iovec *)pieces, .msg_iovlen = count};
    union fd_message control = {0};
    int arrived;

    if (count == 1 && !passed)
        return socket_read_bytes(fd, pieces->iov_base, pieces->iov_len);
    if (passed) {
        message.msg_control = &control;
        message.msg_controllen = CMSG_LEN(sizeof arrived); /* the kernel drops any more */
    }
    ssize_t got =
        result(TEMP_FAILURE_RETRY(recvmsg(fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC)));
    if (got <= 0 || !passed)
        return got;
    if (message.msg_controllen && control.header.cmsg_type == SCM_RIGHTS) {
        memcpy(&arrived, control.space + CMSG_LEN(0), sizeof arrived);
        fd_close(passed);
        *passed = FD_OPEN(arrived);
    } else if (message.msg_flags & MSG_CTRUNC) {
        fd_close(passed);
        *passed = -EMFILE;
    }
    return got;
}
