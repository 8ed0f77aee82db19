/* A connection that has passed the handshake: a non-blocking socket, and its TLS state if it is
 * encrypted. Counts are of plain bytes. Errors are negative errnos, with no error text. */
#ifndef WIREUP_NET_CONNECTION_H
#define WIREUP_NET_CONNECTION_H

#include "util/util.h"

#include <sys/types.h>
#include <sys/uio.h>

struct poller;
struct tls;
struct watch;

/* It is passed by value, and has one owner. Use `fd` for the poller, for socket options and for
 * shutdown(2), but never to read, write or close. */
struct connection {
    int fd;          /* -1 when closed */
    struct tls *tls; /* NULL unless it is encrypted */
    /* NULL unless the handshake has left `fd` in this poller. The callback that is given such a
     * connection must pass it to connection_watch or connection_close before it returns. */
    struct poller *left_in;
};

/* The connection on which a handshake has been watching, which ends that watch. */
struct connection connection_take(struct poller *poller, struct watch *watch, struct tls *tls,
                                  bool keeps_in_poller);

/* As poller_add. */
int connection_watch(struct connection *connection, struct poller *poller, struct watch *watch,
                     uint32_t events, void (*ready)(struct watch *, uint32_t));

/* Take `fd` out of the poller first. Harmless on a closed connection. */
void connection_close(struct connection *connection);

/* As socket_write. The other end can read no more than these calls have counted, and needs no
 * further call here to read that much. */
ssize_t connection_write(struct connection *connection, const struct iovec *pieces, size_t count,
                         int passed);

/* How many bytes beyond those counted are already encrypted, and wait for room in the socket. They
 * cannot be taken back: later writes must offer the same bytes first. */
size_t connection_committed(const struct connection *connection);

/* At most this many of the bytes written could still be lost with this host's socket. It is 0 once
 * the other host has acknowledged them all, or the connection is gone. */
size_t connection_unacknowledged(const struct connection *connection);

/* As socket_read. -EBADMSG means that the bytes were changed on the way: close the connection. */
ssize_t connection_read(struct connection *connection, const struct iovec *pieces, size_t count,
                        int *passed);

/* Whether input has left the socket but has not been read. The poller does not report that, so read
 * on until this is false. */
bool connection_has_input(const struct connection *connection);

/* Says whether the caller reads it in a loop, without asking the poller. While that is so, an
 * encrypted connection keeps 130 KiB of buffers, which it otherwise allocates for each call. */
void connection_set_polled(struct connection *connection, bool is_polled);

#endif
