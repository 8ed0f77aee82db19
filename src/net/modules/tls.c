/* The module that links OpenSSL: TLS 1.3 with a pre-shared key, and no certificates. */
#include "net/tls_module.h"

#include "util/linux.h"

#include <dlfcn.h>
#include <limits.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/socket.h>
#include <unistd.h>

#define AES_GCM "TLS_AES_128_GCM_SHA256"
#define CHACHA "TLS_CHACHA20_POLY1305_SHA256"

struct tls_session {
    SSL *ssl;
    int fd;
    bool kernel_encrypts;
    bool must_free_buffers;   /* those that were kept, as soon as it holds no input */
    uint8_t key[SECRET_SIZE]; /* until the handshake has ended */

    /* For the BIO, during one call. */
    struct reader *input; /* NULL in the handshake, which reads the socket */
    ssize_t received;     /* what the BIO last gave: a count, or a negative errno */
    uint8_t *output;
    size_t output_room;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static OSSL_LIB_CTX *library;
static SSL_CTX *context;
static BIO_METHOD *bio_method;
static atomic_bool is_cleaned_up;

/* ---- A BIO on the caller's memory ---- */

static int bio_read(BIO *bio, char *bytes, int size)
{
    struct tls_session *session = BIO_get_data(bio);
    struct reader *input = session->input;
    ssize_t got = -EAGAIN;

    if (input && input->left) {
        got = (ssize_t)min_size((size_t)size, input->left);
        get_bytes(input, bytes, (size_t)got);
    } else if (!input && (got = TEMP_FAILURE_RETRY(
                              recv(session->fd, bytes, (size_t)size, MSG_DONTWAIT))) < 0) {
        got = -errno;
    }
    session->received = got;
    if (got > 0)
        return (int)got;
    BIO_set_retry_read(bio); /* also at the end of the stream, which is not OpenSSL's to judge */
    return -1;
}

/* Outside `encrypt` there is no room. So the alert after a bad record is never sent. */
static int bio_write(BIO *bio, const char *bytes, int size)
{
    struct tls_session *session = BIO_get_data(bio);

    if ((size_t)size > session->output_room)
        return -1;
    session->output = mempcpy(session->output, bytes, (size_t)size);
    session->output_room -= (size_t)size;
    return size;
}

static long bio_control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

/* ---- The pre-shared key ---- */

/* Both suites use SHA-256, and only that ties a key to a suite. */
static SSL_SESSION *session_with_key(SSL *ssl)
{
    static const uint8_t aes_gcm_id[] = {0x13, 0x01};
    const struct tls_session *session = BIO_get_data(SSL_get_rbio(ssl));
    const SSL_CIPHER *cipher = SSL_CIPHER_find(ssl, aes_gcm_id);
    SSL_SESSION *made = SSL_SESSION_new();

    if (made && cipher && SSL_SESSION_set1_master_key(made, session->key, SECRET_SIZE) &&
        SSL_SESSION_set_cipher(made, cipher) &&
        SSL_SESSION_set_protocol_version(made, TLS1_3_VERSION))
        return made;
    SSL_SESSION_free(made);
    return NULL;
}

static int offer_key(SSL *ssl, const EVP_MD *digest, const unsigned char **name, size_t *name_size,
                     SSL_SESSION **made)
{
    (void)digest;
    *name = (const unsigned char *)"wireup";
    *name_size = strlen("wireup");
    return (*made = session_with_key(ssl)) != NULL;
}

static int find_key(SSL *ssl, const unsigned char *name, size_t name_size, SSL_SESSION **made)
{
    (void)name, (void)name_size;
    return (*made = session_with_key(ssl)) != NULL;
}

/* ---- Starting ---- */

static bool cpu_has_aes(void)
{
#if defined(__x86_64__) || defined(__i386__)
    return __builtin_cpu_supports("aes") && __builtin_cpu_supports("pclmul");
#elif defined(__aarch64__)
    return getauxval(AT_HWCAP) & HWCAP_AES && getauxval(AT_HWCAP) & HWCAP_PMULL;
#else
    return false;
#endif
}

/* An acceptor takes ChaCha20 if either end lists it first. */
static bool configure(SSL_CTX *made)
{
    SSL_CTX_set_options(made, SSL_OP_ENABLE_KTLS | SSL_OP_CIPHER_SERVER_PREFERENCE |
                                  SSL_OP_PRIORITIZE_CHACHA | SSL_OP_NO_TICKET);
    SSL_CTX_clear_options(made, SSL_OP_ENABLE_MIDDLEBOX_COMPAT | SSL_OP_ALLOW_NO_DHE_KEX);
    SSL_CTX_set_mode(made, SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_session_cache_mode(made, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_psk_use_session_callback(made, offer_key);
    SSL_CTX_set_psk_find_session_callback(made, find_key);
    return SSL_CTX_set_min_proto_version(made, TLS1_3_VERSION) &&
           SSL_CTX_set_max_proto_version(made, TLS1_3_VERSION) &&
           SSL_CTX_set_num_tickets(made, 0) && SSL_CTX_set_max_early_data(made, 0) &&
           SSL_CTX_set_block_padding(made, 0) && SSL_CTX_set1_groups_list(made, "X25519") &&
           SSL_CTX_set1_sigalgs_list(made, "ed25519") && /* unused, and a list takes memory */
           SSL_CTX_set_ciphersuites(made, cpu_has_aes() ? AES_GCM ":" CHACHA : CHACHA ":" AES_GCM);
}

/* A program that exports its own BoringSSL or older OpenSSL would get some of our calls. */
static bool names_are_shadowed(void)
{
    Dl_info of_any_release, of_release_3;

    return dladdr((void *)SSL_new, &of_any_release) &&
           dladdr((void *)SSL_CTX_new_ex, &of_release_3) &&
           of_any_release.dli_fbase != of_release_3.dli_fbase;
}

static void note_cleanup(void)
{
    is_cleaned_up = true;
}

/* Connections are used during exit: by the program's handlers, and by api/exit.c. So OpenSSL is
 * asked not to clean up then. It still does if the program started it first, but that spares a
 * library context of our own, which is all that an open session needs. */
static bool make_context(void)
{
    if (!OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, NULL) || !OPENSSL_atexit(note_cleanup) ||
        (!library && !(library = OSSL_LIB_CTX_new())) ||
        (!bio_method && !(bio_method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "wireup"))))
        return false;
    BIO_meth_set_read(bio_method, bio_read);
    BIO_meth_set_write(bio_method, bio_write);
    BIO_meth_set_ctrl(bio_method, bio_control);

    SSL_CTX *made = SSL_CTX_new_ex(library, NULL, TLS_method());
    if (made && configure(made))
        context = made;
    else
        SSL_CTX_free(made);
    return context;
}

static void take_lock(void)
{
    pthread_mutex_lock(&lock);
}

static void drop_lock(void)
{
    pthread_mutex_unlock(&lock);
}

/* A child that joins a job of its own must not find OpenSSL half started. */
__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(take_lock, drop_lock, drop_lock);
}

static const char *start(void)
{
    const char *why = NULL;

    if (is_cleaned_up)
        return "the program has shut OpenSSL down";
    take_lock();
    if (!context && names_are_shadowed()) {
        why = "the program exports another TLS library's functions in place of OpenSSL 3's";
    } else if (!context && !make_context()) {
        why = ERR_reason_error_string(ERR_peek_last_error());
        why = why ? why : "OpenSSL failed to start";
        ERR_clear_error();
    }
    drop_lock();
    return why;
}

/* ---- Sessions ---- */

static void close_session(struct tls_session *session)
{
    if (!is_cleaned_up)
        SSL_free(session->ssl);
    explicit_bzero(session->key, SECRET_SIZE);
    free(session);
}

/* The handshake is written through OpenSSL's socket BIO, since only that can start kernel TLS. */
static struct tls_session *open_session(int fd, bool dials, const uint8_t key[SECRET_SIZE])
{
    struct tls_session *session = is_cleaned_up ? NULL : calloc(1, sizeof *session);

    if (!session)
        return NULL;
    BIO *input = BIO_new(bio_method), *output = BIO_new_socket(fd, BIO_NOCLOSE);
    if (!input || !output || !(session->ssl = SSL_new(context))) {
        BIO_free(input);
        BIO_free(output);
        free(session);
        ERR_clear_error();
        return NULL;
    }
    session->fd = fd;
    memcpy(session->key, key, SECRET_SIZE);
    BIO_set_data(input, session);
    BIO_set_init(input, 1);
    SSL_set_bio(session->ssl, input, output);
    SSL_set_read_ahead(session->ssl, 0);
    if (dials) /* no certificate is trusted, so this refuses an acceptor that offers one */
        SSL_set_verify(session->ssl, SSL_VERIFY_PEER, NULL);
    (dials ? SSL_set_connect_state : SSL_set_accept_state)(session->ssl);
    return session;
}

/* Why a call that reads has failed. SSL_get_error would be misled by any error that the program has
 * left in this thread's queue. Ours are taken out, so as not to mislead the program. */
static ssize_t read_failure(const struct tls_session *session)
{
    if (session->received <= 0 && SSL_want_read(session->ssl))
        return session->received;
    ERR_clear_error();
    return -EBADMSG;
}

static int handshake(struct tls_session *session)
{
    SSL *ssl = session->ssl;

    if (is_cleaned_up)
        return -ESHUTDOWN;
    if (SSL_do_handshake(ssl) != 1) {
        ssize_t rc = read_failure(session);
        return rc ? (int)rc : -ECONNRESET;
    }
    if (!SSL_session_reused(ssl) || !BIO_up_ref(SSL_get_rbio(ssl)))
        return -EBADMSG;
    explicit_bzero(session->key, SECRET_SIZE);
    session->kernel_encrypts = BIO_get_ktls_send(SSL_get_wbio(ssl));
    SSL_clear_options(ssl, SSL_OP_ENABLE_KTLS);
    SSL_set0_wbio(ssl, SSL_get_rbio(ssl));
    SSL_set_read_ahead(ssl, 1);
    SSL_free_buffers(ssl);
    return 0;
}

static const char *cipher(const struct tls_session *session)
{
    return SSL_get_cipher_name(session->ssl);
}

static bool kernel_encrypts(const struct tls_session *session)
{
    return session->kernel_encrypts;
}

static ssize_t encrypt_record(struct tls_session *session, const void *bytes, size_t size,
                              uint8_t *record, bool renews_key)
{
    session->output = record;
    session->output_room = size + TLS_OVERHEAD_MAX;
    bool done = (!renews_key || SSL_key_update(session->ssl, SSL_KEY_UPDATE_NOT_REQUESTED)) &&
                SSL_write(session->ssl, bytes, (int)size) == (int)size;
    session->output_room = 0;
    if (done)
        return session->output - record;
    ERR_clear_error();
    return -ENOBUFS;
}

static bool holds_input(const struct tls_session *session)
{
    return SSL_has_pending(session->ssl);
}

/* Before OpenSSL 3.0.14, SSL_free_buffers also frees a record that is partly read (CVE-2024-4741).
 * "RH" means that the next thing to be read is a header. */
static void free_kept_buffers(struct tls_session *session)
{
    if (session->must_free_buffers && !holds_input(session) &&
        strcmp(SSL_rstate_string(session->ssl), "RH") == 0)
        session->must_free_buffers = !SSL_free_buffers(session->ssl);
}

static void keep_buffers(struct tls_session *session, bool keeps)
{
    if (keeps)
        SSL_clear_mode(session->ssl, SSL_MODE_RELEASE_BUFFERS);
    else
        SSL_set_mode(session->ssl, SSL_MODE_RELEASE_BUFFERS);
    session->must_free_buffers = !keeps;
    free_kept_buffers(session);
}

static ssize_t decrypt_record(struct tls_session *session, struct reader *input, void *bytes,
                              size_t size)
{
    session->input = input;
    session->received = 1;
    int got = SSL_read(session->ssl, bytes, (int)min_size(size, INT_MAX));
    ssize_t rc = got > 0 ? got : read_failure(session);
    free_kept_buffers(session);
    return rc;
}

const struct tls_module wu_module = {
    .header.build_name = build_name,
    .start = start,
    .open = open_session,
    .close = close_session,
    .handshake = handshake,
    .cipher = cipher,
    .kernel_encrypts = kernel_encrypts,
    .encrypt = encrypt_record,
    .decrypt = decrypt_record,
    .holds_input = holds_input,
    .keep_buffers = keep_buffers,
};
