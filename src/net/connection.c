/* Reads and writes a connection. */
#include "net/connection.h"

#include "net/socket.h"
#include "util/fd.h"

void connection_close(struct connection *connection)
{
    fd_close(&connection->fd);
}

ssize_t connection_write(struct connection *connection, const struct iovec *pieces, size_t count,
                         int passed)
{
    return socket_write(connection->fd, pieces, count, passed);
}

size_t connection_committed(const struct connection *connection)
{
    (void)connection;
    return 0;
}

size_t connection_unacknowledged(const struct connection *connection)
{
    return socket_unacknowledged(connection->fd);
}

ssize_t connection_read(struct connection *connection, const struct iovec *pieces, size_t count,
                        int *passed)
{
    return socket_read(connection->fd, pieces, count, passed);
}

bool connection_has_input(const struct connection *connection)
{
    (void)connection;
    return false;
}
