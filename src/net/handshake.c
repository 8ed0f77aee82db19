/* The handshake that opens every connection. Each signature covers the whole transcript before it,
 * and the three differ in length, so none can stand in for another. */
#include "net/handshake.h"

#include "util/codec.h"

#include <assert.h>

enum {
    MAGIC_SIZE = 6,
    CROSSES_HOSTS = 0x80, /* a flag in the byte that holds `encrypt` */
    REPLY_END = 2 * GREETING_SIZE,
    PROOF_END = REPLY_END + SIGNATURE_SIZE,
    REFERRAL_END = REPLY_END + SEALED_REFERRAL_SIZE,
};

static const uint8_t no_nonce[NONCE_SIZE];

static void sign(struct handshake *handshake, size_t end)
{
    size_t signature = end - SIGNATURE_SIZE;

    secret_sign(handshake->self->key, handshake->transcript, signature,
                handshake->transcript + signature);
    handshake->length = end;
}

static bool has_valid_signature(const struct handshake *handshake)
{
    size_t signature = handshake->length - SIGNATURE_SIZE;

    return secret_verify(handshake->self->key, handshake->transcript, signature,
                         handshake->transcript + signature);
}

/* A hello carries the two ranks in `first` and `second`; a reply, the status and its detail. A
 * hello has its purpose where a reply has the features. */
static void write_greeting(struct handshake *handshake, size_t start, uint32_t first,
                           uint32_t second, const uint8_t nonce[NONCE_SIZE])
{
    struct writer writer = writer_on(handshake->transcript + start, GREETING_SIZE);
    struct purpose purpose = handshake->purpose;

    put_bytes(&writer, "wireup", MAGIC_SIZE);
    put_number(&writer, release_number(), RELEASE_SIZE);
    put_number(&writer, start ? handshake->self->features : purpose.number << 8 | purpose.kind, 4);
    put_number(&writer, handshake->self->incarnation, 4);
    put_number(&writer, first, 4);
    put_number(&writer, second, 4);
    put_number(&writer, handshake->self->encrypt | (handshake->crosses_hosts ? CROSSES_HOSTS : 0),
               1);
    put_bytes(&writer, nonce, NONCE_SIZE);
    handshake->output = writer.start;
    handshake->output_size = GREETING_SIZE;
}

static void refuse(struct handshake *handshake, enum hello_status status, uint32_t detail)
{
    handshake->state = HANDSHAKE_REFUSED;
    handshake->status = status;
    handshake->detail = detail;
}

static bool is_unsigned(uint32_t status)
{
    return status == HELLO_WRONG_KEY || status == HELLO_NO_DESCRIPTORS ||
           status == HELLO_WRONG_RANK;
}

void handshake_dial(struct handshake *handshake, const struct identity *self, int rank,
                    struct purpose purpose, bool crosses_hosts, const uint8_t nonce[NONCE_SIZE])
{
    *handshake = (struct handshake){.state = HANDSHAKE_AWAITS_REPLY,
                                    .self = self,
                                    .rank = rank,
                                    .purpose = purpose,
                                    .crosses_hosts = crosses_hosts};
    write_greeting(handshake, 0, (uint32_t)self->rank, (uint32_t)rank, nonce);
    sign(handshake, GREETING_SIZE);
}

void handshake_accept(struct handshake *handshake, const struct identity *self, bool crosses_hosts)
{
    *handshake = (struct handshake){
        .state = HANDSHAKE_AWAITS_HELLO, .self = self, .crosses_hosts = crosses_hosts};
}

void handshake_answer(struct handshake *handshake, enum hello_status status, uint32_t detail,
                      const uint8_t nonce[NONCE_SIZE])
{
    assert(handshake->state == HANDSHAKE_AWAITS_ANSWER || is_unsigned(status));
    write_greeting(handshake, GREETING_SIZE, status, detail, nonce);
    /* A dialler without the key gets no signature, against which it could try keys offline. */
    if (!is_unsigned(status))
        sign(handshake, REPLY_END);
    if (status == HELLO_ACCEPTED)
        handshake->state = HANDSHAKE_AWAITS_PROOF;
    else
        refuse(handshake, status, detail);
}

/* Both nonces go into it, so it seals only one referral. */
static void derive_referral_key(const struct handshake *handshake, uint8_t key[SECRET_SIZE])
{
    memcpy(key, handshake->self->key, SECRET_SIZE);
    secret_mix(key, "referral", handshake->transcript, REPLY_END);
}

void handshake_refer(struct handshake *handshake, const uint8_t referral[REFERRAL_SIZE],
                     const uint8_t nonce[NONCE_SIZE])
{
    uint8_t key[SECRET_SIZE];

    handshake_answer(handshake, HELLO_REFERRED, 0, nonce);
    derive_referral_key(handshake, key);
    secret_seal(key, referral, REFERRAL_SIZE, handshake->transcript + REPLY_END);
    handshake->output_size += SEALED_REFERRAL_SIZE;
    handshake->state = HANDSHAKE_REFERRED;
}

/* Replaces the sealed bytes with the plain ones. */
static void take_referral(struct handshake *handshake)
{
    uint8_t key[SECRET_SIZE], referral[REFERRAL_SIZE];

    derive_referral_key(handshake, key);
    if (!secret_unseal(key, handshake->transcript + REPLY_END, referral, sizeof referral)) {
        refuse(handshake, HELLO_MALFORMED, 0);
        return;
    }
    memcpy(handshake->transcript + REPLY_END, referral, sizeof referral);
    handshake->state = HANDSHAKE_REFERRED;
}

size_t handshake_wants(const struct handshake *handshake)
{
    switch (handshake->state) {
    case HANDSHAKE_AWAITS_HELLO:
        return GREETING_SIZE - handshake->length;
    case HANDSHAKE_AWAITS_REPLY:
        return REPLY_END - handshake->length;
    case HANDSHAKE_AWAITS_PROOF:
        return PROOF_END - handshake->length;
    case HANDSHAKE_AWAITS_REFERRAL:
        return REFERRAL_END - handshake->length;
    default:
        return 0;
    }
}

static bool encrypt_differs(const struct handshake *handshake)
{
    return handshake->crosses_hosts && handshake->encrypt != handshake->self->encrypt;
}

/* The rank is checked first, so that a dialler of another job is not told that its key is wrong. */
static void take_hello(struct handshake *handshake, int from, int to)
{
    if (to != handshake->self->rank) {
        handshake_answer(handshake, HELLO_WRONG_RANK, (uint32_t)handshake->self->rank, no_nonce);
    } else if (!has_valid_signature(handshake)) {
        handshake_answer(handshake, HELLO_WRONG_KEY, 0, no_nonce);
    } else {
        handshake->state = HANDSHAKE_AWAITS_ANSWER;
        handshake->rank = from;
        if (encrypt_differs(handshake))
            handshake_answer(handshake, HELLO_ENCRYPT_DIFFERS, 0, no_nonce);
    }
}

static void take_reply(struct handshake *handshake, uint32_t status, uint32_t detail)
{
    bool reflected = memcmp(handshake->transcript, handshake->transcript + GREETING_SIZE,
                            GREETING_SIZE) == 0; /* TCP can connect a socket to itself */
    bool is_referred = status == HELLO_REFERRED && handshake->purpose.kind == PURPOSE_REFERABLE;

    if (reflected || (status > HELLO_GAVE_UP && !is_referred) ||
        (!is_unsigned(status) && !has_valid_signature(handshake))) {
        refuse(handshake, HELLO_MALFORMED, 0);
    } else if (is_referred) {
        handshake->state = HANDSHAKE_AWAITS_REFERRAL;
    } else if (status != HELLO_ACCEPTED) {
        refuse(handshake, status, detail);
    } else if (encrypt_differs(handshake)) {
        refuse(handshake, HELLO_ENCRYPT_DIFFERS, 0);
    } else {
        sign(handshake, PROOF_END);
        handshake->state = HANDSHAKE_DONE;
        handshake->output = handshake->transcript + REPLY_END;
        handshake->output_size = SIGNATURE_SIZE;
    }
}

static void take_greeting(struct handshake *handshake, bool is_hello)
{
    size_t start = is_hello ? 0 : GREETING_SIZE, have = handshake->length - start;
    struct reader reader = reader_on(handshake->transcript + start, have);

    if (memcmp(reader.at, "wireup", min_size(have, MAGIC_SIZE)) != 0) {
        refuse(handshake, HELLO_MALFORMED, 0);
        return;
    }
    get_part(&reader, MAGIC_SIZE);
    uint32_t release = (uint32_t)get_number(&reader, RELEASE_SIZE);
    if (have >= PREAMBLE_SIZE && release != release_number()) {
        if (is_hello) {
            write_greeting(handshake, GREETING_SIZE, 0, 0, no_nonce);
            handshake->output_size = PREAMBLE_SIZE;
        }
        refuse(handshake, HELLO_WRONG_VERSION, release);
    } else if (have == GREETING_SIZE) {
        uint32_t word = (uint32_t)get_number(&reader, 4);
        handshake->incarnation = (uint32_t)get_number(&reader, 4);
        int first = get_int(&reader), second = get_int(&reader);
        unsigned encryption = (unsigned)get_number(&reader, 1);
        handshake->crosses_hosts |= (encryption & CROSSES_HOSTS) != 0;
        handshake->encrypt = (encryption & ~(unsigned)CROSSES_HOSTS) % ENCRYPT_MODES;
        if (is_hello) {
            handshake->purpose = (struct purpose){(uint8_t)word, word >> 8};
            take_hello(handshake, first, second);
        } else {
            handshake->features = word;
            take_reply(handshake, (uint32_t)first, (uint32_t)second);
        }
    }
}

void handshake_derive_key(const struct handshake *handshake, uint8_t key[SECRET_SIZE])
{
    memcpy(key, handshake->self->key, SECRET_SIZE);
    secret_mix(key, "tls", handshake->transcript, handshake->length);
}

void handshake_input(struct handshake *handshake, const void *bytes, size_t size)
{
    assert(size > 0 && size <= handshake_wants(handshake));
    memcpy(handshake->transcript + handshake->length, bytes, size);
    handshake->length += size;
    handshake->output_size = 0;
    if (handshake->state == HANDSHAKE_AWAITS_HELLO || handshake->state == HANDSHAKE_AWAITS_REPLY)
        take_greeting(handshake, handshake->state == HANDSHAKE_AWAITS_HELLO);
    else if (handshake_wants(handshake))
        return;
    else if (handshake->state == HANDSHAKE_AWAITS_REFERRAL)
        take_referral(handshake);
    else if (has_valid_signature(handshake))
        handshake->state = HANDSHAKE_DONE;
    else
        refuse(handshake, HELLO_MALFORMED, 0);
}
