/* Non-blocking stream sockets that raise no SIGPIPE, retry on EINTR, and belong to util/fd.h.
 * These return a negative errno and set no error text, unless they say so. */
#ifndef WIREUP_NET_SOCKET_H
#define WIREUP_NET_SOCKET_H

#include "net/address.h"

#include <sys/types.h>
#include <sys/uio.h>

/* A wildcard IPv6 address takes IPv4 too, or instead where the host has no IPv6. */
int socket_listen(const struct address *address);

/* Listens on each address, all at one port: the first free one in [first, last], or any if `first`
 * is 0. Stores the descriptors, -1 for an address that cannot be had, and returns the port. Sets
 * an error text. */
int socket_listen_all(const struct address *addresses, int count, int first, int last, int *fds);

int socket_accept(int listener);

/* Starts connecting, from `source` unless that is NULL. A TCP socket is ready once writable. */
int socket_connect(const struct address *address, const struct address *source);

/* The pending error, as a positive errno, or 0. */
int socket_error(int fd);

/* For TCP: no Nagle, and the keepalives of net/liveness.h. */
void socket_tune(int fd, int64_t peer_timeout);

/* A connection within one host meets no congestion, so pacing, as under BBR, only slows it. Any
 * other keeps the host's congestion control. */
void socket_unpace_if_local(int fd, const struct address *local);

/* Whether written bytes are overdue, and nothing has been acknowledged for this long. Enough for a
 * handshake, which fills no window and can be tried again. A link needs net/liveness.h. */
bool socket_abandoned(int fd, int64_t peer_timeout);

/* Bytes written that the other host has not acknowledged; 0 once the connection is gone. */
size_t socket_unacknowledged(int fd);

/* Whether a TCP connection has been reset, or has timed out. */
bool socket_has_closed(int fd);

/* Lets a Unix socket hold twice as much, as far as net.core.wmem_max allows. */
void socket_make_room(int fd);

/* Has closing the socket reset its connection, so that the other end does not take it for an exit.
 */
void socket_reset_on_close(int fd);

/* Returns when all that the library has written to any TCP socket is acknowledged, or at the
 * deadline (drain.c). Other threads may use the sockets meanwhile, unless `discard_input` is set.
 * Discarding keeps two exiting processes from each waiting for the other to read. */
void drain_all_sockets(int64_t deadline, bool discard_input);

/* False for a socket that is not IP. */
bool socket_local_address(int fd, struct address *address);
bool socket_remote_address(int fd, struct address *address);

/* Returns 1 if a connection leaves this network namespace, and 0 if not. `remote` is where it is
 * being made to, or NULL if it was accepted. */
int socket_crosses_hosts(int fd, const struct address *remote);

/* The other end of a Unix socket, in our pid namespace; 0 if it is not visible there. */
pid_t socket_peer_pid(int fd);

/* `passed` is a descriptor to send along, or -1. */
ssize_t socket_write(int fd, const struct iovec *pieces, size_t count, int passed);
ssize_t socket_write_bytes(int fd, const void *bytes, size_t size);

/* For a socket that is closed next. Over TCP the bytes wait for that, and share the FIN's packet.
 */
ssize_t socket_write_last(int fd, const void *bytes, size_t size);

/* If `passed` is not NULL and a descriptor came, it replaces *passed. One that came but could not
 * be opened leaves -EMFILE there. */
ssize_t socket_read(int fd, const struct iovec *pieces, size_t count, int *passed);
ssize_t socket_read_bytes(int fd, void *bytes, size_t size);

#endif
