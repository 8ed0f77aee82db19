/* Reads and writes a connection, through TLS if it is encrypted. */
#include "net/connection.h"

#include "net/socket.h"
#include "net/tls.h"
#include "util/fd.h"

void connection_close(struct connection *connection)
{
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
