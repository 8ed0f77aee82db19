/* Waits for the library's TCP sockets to empty. */
#include "net/socket.h"
#include "util/clock.h"
#include "util/fd.h"

#include <limits.h>
#include <linux/tcp.h> /* glibc's tcp_info lacks tcpi_bytes_acked */
#include <poll.h>
#include <stdlib.h>

enum { PAUSE_MS = 1 };

/* False for a descriptor that is not TCP. */
static bool count_acknowledged(int fd, uint64_t *count)
{
    struct tcp_info info = {0};
    socklen_t size = sizeof info;
    int rc = getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size);

    *count = info.tcpi_bytes_acked;
    return rc == 0;
}

struct draining {
    int fd;
    uint64_t goal; /* the count of acknowledged bytes to wait for */
};

static bool is_pending(const struct draining *socket)
{
    uint64_t acknowledged;

    return count_acknowledged(socket->fd, &acknowledged) && acknowledged < socket->goal &&
           socket_unacknowledged(socket->fd);
}

void drain_all_sockets(int64_t deadline, bool discard_input)
{
    int *fds;
    size_t listed = fd_list(&fds), count = 0;
    struct draining *sockets = calloc(listed + 1, sizeof *sockets);

    for (size_t i = 0; sockets && i < listed; i++) {
        uint64_t pending = socket_unacknowledged(fds[i]), acknowledged;
        if (count_acknowledged(fds[i], &acknowledged))
            sockets[count++] = (struct draining){fds[i], pending ? acknowledged + pending : 0};
    }
    free(fds);
    for (size_t next = 0; next < count && clock_now() < deadline;) {
        if (!is_pending(&sockets[next])) {
            next++;
            continue;
        }
        for (size_t i = 0; discard_input && i < count; i++)
            recv(sockets[i].fd, NULL, INT_MAX, MSG_TRUNC | MSG_DONTWAIT);
        poll(NULL, 0, PAUSE_MS);
    }
    free(sockets);
}
