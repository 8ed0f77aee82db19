/* Starts TLS on a connection that has passed the handshake. */
#include "net/encryption.h"

#include "util/error.h"
#include "util/text.h"

#include <string.h>

int encryption_prepare(const struct handshake *handshake)
{
    int rc = handshake_encrypts(handshake) ? tls_load() : 0;

    return rc < 0 ? fail(-rc, "this process cannot encrypt (%s): " ENCRYPTION_REMEDY, error_text())
                  : 0;
}

/* The key covers the transcript, so TLS succeeds only between the two ends of that handshake. */
int encryption_start(const struct handshake *handshake, int fd, bool dials, struct tls **tls)
{
    uint8_t key[SECRET_SIZE];

    if (!handshake_encrypts(handshake))
        return 0;
    if (!*tls) {
        handshake_derive_key(handshake, key);
        *tls = tls_open(fd, dials, key);
        explicit_bzero(key, sizeof key);
    }
    return *tls ? tls_handshake(*tls) : -ENOMEM;
}

void encryption_describe_difference(const struct handshake *handshake, char *text, size_t capacity)
{
    text_append(text, capacity,
                "has encrypt=%s, and this process has encrypt=%s: give every rank the same",
                encrypt_names[handshake->encrypt], encrypt_names[handshake->self->encrypt]);
}
