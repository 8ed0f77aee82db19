/* What the dialer and the listener share to start TLS after a handshake, or to say why not. */
#ifndef WIREUP_NET_ENCRYPTION_H
#define WIREUP_NET_ENCRYPTION_H

#include "net/handshake.h"
#include "net/tls.h"

/* Starts or continues the TLS handshake that follows `handshake`, and keeps its state in *tls.
 * Returns 0 when it is done or none is needed, and -EAGAIN while it needs input. */
int encryption_start(const struct handshake *handshake, int fd, bool dials, struct tls **tls);

/* Loads OpenSSL if the connection needs it. If that fails, the error text says what to do. */
int encryption_prepare(const struct handshake *handshake);

/* For HELLO_ENCRYPT_DIFFERS: appends a clause whose subject is the other end. */
void encryption_describe_difference(const struct handshake *handshake, char *text, size_t capacity);

#define ENCRYPTION_REMEDY                                                                      \
    "install OpenSSL 3 and a wireup that was built with it, or set encrypt=off on every rank " \
    "if you trust the network"

#endif
