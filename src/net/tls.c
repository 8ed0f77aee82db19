/* Moves a connection's bytes as TLS records, with many of those in one system call.
 *
 * A record counts as written only once all of it is in the socket. So a send that has ended never
 * waits in this process, and the other end never reads what has not been counted. */
#include "net/tls.h"

#include "net/socket.h"
#include "net/tls_module.h"
#include "util/signals.h"

#include <stdatomic.h>
#include <stdlib.h>

enum {
    BATCH_RECORDS = 7,         /* a batch stays below the size at which malloc maps memory */
    RECORDS_PER_KEY = 1 << 24, /* RFC 8446, section 5.5, allows AES-GCM 2^24.5 */
    HISTORY = 8,
    READ_AHEAD = 96 * KIB,
};

struct record_size {
    uint16_t plain, encrypted;
};

/* The records of one write. It outlives the call only if the socket is full. */
struct batch {
    struct record_size records[BATCH_RECORDS];
    int count, finished;
    size_t size, sent, finished_size; /* of `bytes`: in all, in the socket, and in whole records */
    uint8_t bytes[];
};

struct tls {
    struct tls_session *session;
    int fd;
    bool kernel_encrypts, is_polled;

    struct batch *batch;
    size_t committed;      /* plain bytes that are encrypted, and not yet counted as written */
    size_t finished_bytes; /* those of them whose records are in the socket */
    uint32_t records_until_renewal;
    struct record_size history[HISTORY]; /* of the last finished records */
    unsigned finished;
    int write_error;

    /* OpenSSL's own read-ahead stays at one record, because before each record it moves all that it
     * holds to the front of its buffer. */
    uint8_t *buffer;     /* NULL, or READ_AHEAD bytes */
    struct reader input; /* the part of that which is yet to be decrypted */
    bool has_input, input_ended;
    int read_error; /* once input has ended; 0 at the end of the stream */
};

static const struct tls_module *_Atomic loaded;

int tls_load(void)
{
    const struct tls_module *module = loaded ? loaded : module_load("wireup/tls.so");
    const char *why = module ? module->start() : error_text();

    if (why)
        return fail(ENOPKG, "%.300s", why);
    loaded = module;
    return 0;
}

struct tls *tls_open(int fd, bool dials, const uint8_t key[SECRET_SIZE])
{
    struct tls *tls = malloc(sizeof *tls);

    if (!tls)
        return NULL;
    *tls = (struct tls){.session = loaded->open(fd, dials, key),
                        .fd = fd,
                        .records_until_renewal = RECORDS_PER_KEY};
    if (tls->session)
        return tls;
    free(tls);
    return NULL;
}

void tls_close(struct tls *tls)
{
    if (!tls)
        return;
    loaded->close(tls->session);
    free(tls->batch);
    free(tls->buffer);
    free(tls);
}

int tls_handshake(struct tls *tls)
{
    NO_SIGPIPE;
    int rc = loaded->handshake(tls->session);

    tls->kernel_encrypts = loaded->kernel_encrypts(tls->session);
    return rc;
}

const char *tls_cipher(const struct tls *tls)
{
    return loaded->cipher(tls->session);
}

bool tls_kernel_encrypts(const struct tls *tls)
{
    return tls->kernel_encrypts;
}

void tls_renew_key_after(struct tls *tls, uint32_t records)
{
    tls->records_until_renewal = records;
}

/* ---- Writing ---- */

/* What is left of the caller's pieces. */
struct plain_bytes {
    const struct iovec *piece;
    size_t offset;
};

/* Gives the next `size` bytes in one piece: in place if they lie so, or else copied to `spare`. */
static const uint8_t *take_bytes(struct plain_bytes *plain, size_t size, uint8_t *spare)
{
    for (size_t copied = 0; copied < size;) {
        const uint8_t *start = (const uint8_t *)plain->piece->iov_base + plain->offset;
        size_t part = min_size(size - copied, plain->piece->iov_len - plain->offset);
        plain->offset += part;
        if (plain->offset == plain->piece->iov_len)
            *plain = (struct plain_bytes){plain->piece + 1, 0};
        if (part == size)
            return start;
        if (part)
            memcpy(spare + copied, start, part);
        copied += part;
    }
    return spare;
}

static int add_record(struct tls *tls, struct plain_bytes *plain, size_t size)
{
    struct batch *batch = tls->batch;
    bool renews_key = tls->records_until_renewal-- == 0;
    uint8_t spare[TLS_RECORD_MAX];
    ssize_t encrypted = loaded->encrypt(tls->session, take_bytes(plain, size, spare), size,
                                        batch->bytes + batch->size, renews_key);

    if (encrypted < 0)
        return (int)encrypted;
    if (renews_key)
        tls->records_until_renewal = RECORDS_PER_KEY;
    batch->records[batch->count++] = (struct record_size){(uint16_t)size, (uint16_t)encrypted};
    batch->size += (size_t)encrypted;
    tls->committed += size;
    return 0;
}

static int make_batch(struct tls *tls, const struct iovec *pieces, size_t size)
{
    struct plain_bytes plain = {pieces, 0};
    int rc = 0;

    tls->batch = malloc(sizeof *tls->batch + size + (size / TLS_RECORD_MAX + 1) * TLS_OVERHEAD_MAX);
    if (!tls->batch)
        return -ENOBUFS;
    *tls->batch = (struct batch){0};
    while (rc == 0 && tls->committed < size)
        rc = add_record(tls, &plain, min_size(size - tls->committed, TLS_RECORD_MAX));
    return rc;
}

static int send_batch(struct tls *tls)
{
    struct batch *batch = tls->batch;
    ssize_t sent =
        socket_write_bytes(tls->fd, batch->bytes + batch->sent, batch->size - batch->sent);

    if (sent < 0)
        return (int)sent;
    batch->sent += (size_t)sent;
    for (; batch->finished < batch->count; batch->finished++) {
        struct record_size record = batch->records[batch->finished];
        if (batch->finished_size + record.encrypted > batch->sent)
            return tls->finished_bytes ? 0 : -EAGAIN;
        batch->finished_size += record.encrypted;
        tls->history[tls->finished++ % HISTORY] = record;
        tls->finished_bytes += record.plain;
    }
    free(batch);
    tls->batch = NULL;
    return 0;
}

ssize_t tls_write(struct tls *tls, const struct iovec *pieces, size_t count)
{
    size_t size = 0;

    if (tls->kernel_encrypts)
        return socket_write(tls->fd, pieces, count, -1);
    for (size_t i = 0; i < count; i++)
        size = min_size(size + pieces[i].iov_len, (size_t)BATCH_RECORDS * TLS_RECORD_MAX);
    if (!size)
        return 0;
    if (!tls->write_error && !tls->committed)
        tls->write_error = make_batch(tls, pieces, size);
    int rc = tls->write_error || tls->finished_bytes ? tls->write_error : send_batch(tls);
    if (rc < 0)
        return rc;
    size = min_size(size, tls->finished_bytes); /* like a socket, it takes no more than offered */
    tls->finished_bytes -= size;
    tls->committed -= size;
    return (ssize_t)size;
}

size_t tls_committed(const struct tls *tls)
{
    return tls->committed;
}

/* A record is of no use until its last byte has arrived, so each counts whole. Where their sizes
 * are not known, the oldest is taken to be of the largest size. */
size_t tls_unacknowledged(const struct tls *tls)
{
    size_t left = socket_unacknowledged(tls->fd), plain = 0;

    if (tls->batch)
        left -= min_size(left, tls->batch->sent - tls->batch->finished_size);
    for (unsigned age = 1; left && age <= HISTORY; age++) {
        struct record_size record = tls->history[(tls->finished - age) % HISTORY];
        left -= min_size(left, record.encrypted);
        plain += record.plain;
    }
    return left ? plain + left + TLS_RECORD_MAX : plain;
}

/* ---- Reading ---- */

static void free_idle_buffer(struct tls *tls)
{
    if (tls->is_polled || tls->input.left)
        return;
    free(tls->buffer);
    tls->buffer = NULL;
}

void tls_set_polled(struct tls *tls, bool is_polled)
{
    if (tls->is_polled == is_polled)
        return;
    tls->is_polled = is_polled;
    loaded->keep_buffers(tls->session, is_polled);
    free_idle_buffer(tls);
}

static void end_input(struct tls *tls, ssize_t error)
{
    tls->input_ended = true;
    tls->read_error = (int)error;
    tls->input.left = 0;
}

static void read_socket(struct tls *tls)
{
    if (!tls->buffer)
        tls->buffer = malloc(READ_AHEAD);
    ssize_t got = tls->buffer ? socket_read_bytes(tls->fd, tls->buffer, READ_AHEAD) : -ENOBUFS;

    tls->has_input = got > 0;
    if (got > 0)
        tls->input = reader_on(tls->buffer, (size_t)got);
    else if (got != -EAGAIN)
        end_input(tls, got);
}

/* Fills the piece, or stops where the input does. */
static size_t decrypt_piece(struct tls *tls, const struct iovec *piece)
{
    size_t filled = 0;

    while (filled < piece->iov_len && tls->has_input && !tls->input_ended) {
        ssize_t got = loaded->decrypt(tls->session, &tls->input,
                                      (uint8_t *)piece->iov_base + filled, piece->iov_len - filled);
        if (got > 0)
            filled += (size_t)got;
        else if (got != -EAGAIN)
            end_input(tls, got);
        tls->has_input = got > 0 && (tls->input.left || loaded->holds_input(tls->session));
    }
    return filled;
}

/* It leaves the socket alone while it holds input, so reading on until there is none comes to an
 * end however fast the other side sends. */
ssize_t tls_read(struct tls *tls, const struct iovec *pieces, size_t count)
{
    size_t total = 0;

    if (!tls->has_input && !tls->input_ended)
        read_socket(tls);
    for (size_t i = 0; i < count; i++)
        total += decrypt_piece(tls, &pieces[i]);
    free_idle_buffer(tls);
    if (tls->input_ended)
        tls->has_input = total > 0; /* the error is still to be reported */
    return total ? (ssize_t)total : tls->input_ended ? tls->read_error : -EAGAIN;
}

bool tls_has_input(const struct tls *tls)
{
    return tls->has_input;
}
