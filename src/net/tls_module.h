/* What the library needs from OpenSSL, which only the module wireup/tls.so links. A session is one
 * end of TLS 1.3 on a non-blocking socket. Errors are negative errnos, with no error text. */
#ifndef WIREUP_NET_TLS_MODULE_H
#define WIREUP_NET_TLS_MODULE_H

#include "util/codec.h"
#include "util/module.h"
#include "util/secret.h"

#include <sys/types.h>

enum {
    TLS_RECORD_MAX = 16 * KIB, /* plain bytes */
    TLS_OVERHEAD_MAX = 64,     /* a record's header and tag, and a key update before it */
};

struct tls_session;

struct tls_module {
    struct module_header header;

    /* Call before the others. Returns NULL, or why OpenSSL cannot be used. */
    const char *(*start)(void);

    /* Borrows `fd`. Returns NULL when out of memory. */
    struct tls_session *(*open)(int fd, bool dials, const uint8_t key[SECRET_SIZE]);
    void (*close)(struct tls_session *session);

    /* Gives -EAGAIN until it has had enough input, and then 0. It reads nothing that follows the
     * handshake. It may raise SIGPIPE. */
    int (*handshake)(struct tls_session *session);

    /* After the handshake. If the kernel encrypts, write plain bytes to the socket instead of
     * calling `encrypt`. */
    const char *(*cipher)(const struct tls_session *session);
    bool (*kernel_encrypts)(const struct tls_session *session);

    /* Makes one record at `record`, which has room for `size` + TLS_OVERHEAD_MAX, and returns its
     * size. With `renews_key`, it and all later records are under a new key. */
    ssize_t (*encrypt)(struct tls_session *session, const void *bytes, size_t size, uint8_t *record,
                       bool renews_key);

    /* Gives bytes of one record, -EBADMSG for a bad one, or -EAGAIN once it has taken all of
     * `input` and needs more. */
    ssize_t (*decrypt)(struct tls_session *session, struct reader *input, void *bytes, size_t size);

    /* Whether it holds input, which may be only part of a record. */
    bool (*holds_input)(const struct tls_session *session);

    /* Whether OpenSSL keeps its two buffers while they are empty. At first it does not. */
    void (*keep_buffers)(struct tls_session *session, bool keeps);
};

#endif
