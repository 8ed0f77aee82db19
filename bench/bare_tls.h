/* For limits.c: OpenSSL's own loop on a non-blocking socket, with wireup's protocol and cipher. */
#ifndef BARE_TLS_H
#define BARE_TLS_H

#include <fcntl.h>
#include <openssl/ssl.h>

#include "yardstick.h"

/* OpenSSL alone makes a system call for each record of 16 KiB, which is slower. */
enum { TLS_WRITE_BUFFER = 256 * 1024 };

static SSL *tls;

static unsigned offer_key(SSL *ssl, const char *hint, char *name, unsigned name_room,
                          unsigned char *key, unsigned key_room)
{
    (void)ssl, (void)hint, (void)key_room;
    snprintf(name, name_room, "limits");
    memset(key, 1, 32);
    return 32;
}

static unsigned find_key(SSL *ssl, const char *name, unsigned char *key, unsigned key_room)
{
    (void)ssl, (void)name, (void)key_room;
    memset(key, 1, 32);
    return 32;
}

static void tls_start(int fd, int dials, size_t size)
{
    SSL_CTX *context = SSL_CTX_new(TLS_method());
    BIO *output = BIO_new_socket(fd, BIO_NOCLOSE);

    if (!context || !output || !SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") ||
        !(tls = SSL_new(context)))
        die("OpenSSL");
    if (size > SSL3_RT_MAX_PLAIN_LENGTH) {
        output = BIO_push(BIO_new(BIO_f_buffer()), output);
        BIO_set_write_buffer_size(output, TLS_WRITE_BUFFER);
    }
    SSL_set_bio(tls, BIO_new_socket(fd, BIO_NOCLOSE), output);
    SSL_set_psk_client_callback(tls, offer_key);
    SSL_set_psk_server_callback(tls, find_key);
    SSL_set_num_tickets(tls, 0);
    SSL_set_read_ahead(tls, 1);
    if ((dials ? SSL_connect : SSL_accept)(tls) != 1 || fcntl(fd, F_SETFL, O_NONBLOCK))
        die("the TLS handshake");
}

static size_t tls_progress(int count)
{
    if (count <= 0 && !SSL_want_read(tls) && !SSL_want_write(tls))
        die("TLS");
    return count < 0 ? 0 : (size_t)count;
}

static void tls_send_bytes(const char *bytes, size_t size)
{
    while (!tls_progress(SSL_write(tls, bytes, (int)size)))
        continue;
    while (BIO_flush(SSL_get_wbio(tls)) <= 0)
        if (!BIO_should_retry(SSL_get_wbio(tls)))
            die("TLS");
}

static void tls_recv_bytes(char *bytes, size_t size)
{
    for (size_t done = 0; done < size;)
        done += tls_progress(SSL_read(tls, bytes + done, (int)(size - done)));
}

#endif
