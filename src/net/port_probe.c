/* Holds a UDP port, and finds out whether another process holds one. */
#include "net/port_probe.h"

#include "net/socket.h"
#include "util/error.h"
#include "util/fd.h"

static int open_udp(const struct address *address)
{
    return FD_OPEN(socket(address->any.sa_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

static int hold_at(const char *wildcard, int port)
{
    struct address address;
    int zero = 0;

    address_from_text(wildcard, port, &address);
    int fd = open_udp(&address);
    if (fd < 0)
        return -1;
    setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &zero, sizeof zero);
    setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &zero, sizeof zero);
    if (bind(fd, &address.any, address.size) < 0)
        fd_close(&fd);
    return fd;
}

int port_hold(int port)
{
    int fd = hold_at("::", port);

    return fd < 0 && errno == EAFNOSUPPORT ? hold_at("0.0.0.0", port) : fd;
}

void port_probe_stop(struct port_probe *probe)
{
    if (probe->poller)
        poller_discard(probe->poller, &probe->watch);
    probe->poller = NULL;
}

static void on_error(struct watch *watch, uint32_t events)
{
    struct port_probe *probe = container_of(watch, struct port_probe, watch);
    int error = socket_error(watch->fd);

    (void)events;
    port_probe_stop(probe);
    if (error == ECONNREFUSED)
        probe->refused(probe);
}

void port_probe_start(struct port_probe *probe, struct poller *poller, const struct address *to,
                      void (*refused)(struct port_probe *))
{
    int fd = open_udp(to);

    port_probe_stop(probe);
    if (fd < 0 || connect(fd, &to->any, to->size) < 0 || socket_write_bytes(fd, "", 1) < 0 ||
        poller_add(poller, &probe->watch, fd, EPOLLERR, on_error) < 0) {
        fd_close(&fd);
        return;
    }
    probe->poller = poller;
    probe->refused = refused;
}
