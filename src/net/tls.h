/* The TLS state of a connection. net/connection.h has the contracts of the calls that move data. */
#ifndef WIREUP_NET_TLS_H
#define WIREUP_NET_TLS_H

#include "util/secret.h"

#include <sys/types.h>
#include <sys/uio.h>

struct tls;

/* Loads and starts OpenSSL, unless that has been done. Sets an error text on failure. */
int tls_load(void);

/* After tls_load. Borrows `fd`. Returns NULL when out of memory. */
struct tls *tls_open(int fd, bool dials, const uint8_t key[SECRET_SIZE]);

/* Sends nothing. Accepts NULL. */
void tls_close(struct tls *tls);

/* Returns 0 when the handshake is done, and -EAGAIN while it needs input. */
int tls_handshake(struct tls *tls);

ssize_t tls_write(struct tls *tls, const struct iovec *pieces, size_t count);
size_t tls_committed(const struct tls *tls);
size_t tls_unacknowledged(const struct tls *tls);
ssize_t tls_read(struct tls *tls, const struct iovec *pieces, size_t count);
bool tls_has_input(const struct tls *tls);
void tls_set_polled(struct tls *tls, bool is_polled);

const char *tls_cipher(const struct tls *tls);
bool tls_kernel_encrypts(const struct tls *tls);

/* Sets how many more records go under the present key. Tests use it to reach a key update. */
void tls_renew_key_after(struct tls *tls, uint32_t records);

#endif
