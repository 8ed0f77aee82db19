/* Reads and writes a connection, through TLS if it is encrypted. */
#include "net/connection.h"

#include "net/socket.h"
#include "net/tls.h"
#include "progress/poller.h"
#include "util/fd.h"

struct connection connection_take(struct poller *poller, struct watch *watch, struct tls *tls,
                                  bool keeps_in_poller)
{
    if (keeps_in_poller)
        return (struct connection){poller_release(poller, watch), tls, poller};
    return (struct connection){poller_remove(poller, watch), tls, NULL};
}

int connection_watch(struct connection *connection, struct poller *poller, struct watch *watch,
                     uint32_t events, void (*ready)(struct watch *, uint32_t))
{
    if (!connection->left_in)
        return poller_add(poller, watch, connection->fd, events, ready);
    poller_adopt(poller, watch, connection->fd, events, ready);
    connection->left_in = NULL;
    return 0;
}

void connection_close(struct connection *connection)
{
    if (connection->left_in)
        poller_remove(connection->left_in, &(struct watch){.fd = connection->fd});
    connection->left_in = NULL;
    tls_close(connection->tls);
    connection->tls = NULL;
    fd_close(&connection->fd);
}

ssize_t connection_write(struct connection *connection, const struct iovec *pieces, size_t count,
                         int passed)
{
    return connection->tls ? tls_write(connection->tls, pieces, count)
                           : socket_write(connection->fd, pieces, count, passed);
}

size_t connection_committed(const struct connection *connection)
{
    return connection->tls ? tls_committed(connection->tls) : 0;
}

size_t connection_unacknowledged(const struct connection *connection)
{
    return connection->tls ? tls_unacknowledged(connection->tls)
                           : socket_unacknowledged(connection->fd);
}

ssize_t connection_read(struct connection *connection, const struct iovec *pieces, size_t count,
                        int *passed)
{
    return connection->tls ? tls_read(connection->tls, pieces, count)
                           : socket_read(connection->fd, pieces, count, passed);
}

bool connection_has_input(const struct connection *connection)
{
    return connection->tls && tls_has_input(connection->tls);
}

void connection_set_polled(struct connection *connection, bool is_polled)
{
    if (connection->tls)
        tls_set_polled(connection->tls, is_polled);
}
