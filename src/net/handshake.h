/* The handshake that opens every connection, as a state machine that does no I/O.
 *
 *   dialler: hello   names both ranks, with a nonce; signed
 *   acceptor: reply  a status and a nonce; signed together with the hello
 *   dialler: proof   signs both, so that a replayed hello gets nowhere
 *
 * TLS follows if either end sees the connection cross hosts, unless both have encrypt=off.
 *
 * If the hello allows it, the reply may instead be followed by a referral: a few sealed bytes that
 * tell the dialler where to go. That ends the connection, with no proof and no TLS.
 */
#ifndef WIREUP_NET_HANDSHAKE_H
#define WIREUP_NET_HANDSHAKE_H

#include "util/release.h"
#include "util/secret.h"
#include "util/settings.h"

enum {
    PREAMBLE_SIZE = 8, /* "wireup" and the release's number: alike in every release */
    GREETING_SIZE = PREAMBLE_SIZE + 17 + NONCE_SIZE + SIGNATURE_SIZE, /* a hello or a reply */
    REFERRAL_SIZE = 64,
    SEALED_REFERRAL_SIZE = REFERRAL_SIZE + SIGNATURE_SIZE,
    NO_RANK = -1, /* during the join, an identity's rank is this or less */
};

struct identity {
    uint8_t key[SECRET_SIZE];
    int rank;
    uint32_t features;    /* for those who dial it */
    uint32_t incarnation; /* the low bits of the process's */
    enum encrypt_mode encrypt;
};

enum purpose_kind {
    PURPOSE_FIRST,     /* a join, or a pair's first control link */
    PURPOSE_RESUME,    /* replaces the connection of a control link */
    PURPOSE_BULK,      /* a further path of a connected pair */
    PURPOSE_REFERABLE, /* a join that may be referred to a relay */
    PURPOSE_RELAYED,   /* a join that has been */
};

enum { PURPOSE_NUMBER_MAX = (1 << 24) - 1 };

/* What a connection is for, as its hello says. */
struct purpose {
    uint8_t kind;
    uint32_t number; /* each kind gives it a meaning */
};

enum hello_status {
    HELLO_ACCEPTED,
    HELLO_WRONG_KEY,      /* unsigned */
    HELLO_NO_DESCRIPTORS, /* unsigned; the detail is the limit */
    HELLO_WRONG_RANK,     /* unsigned; the detail is the right one */
    HELLO_LEAVING,
    HELLO_ENCRYPT_DIFFERS,
    HELLO_CANNOT_ENCRYPT, /* the acceptor has no OpenSSL */
    HELLO_GAVE_UP,        /* the acceptor counts the dialler as failed */
    HELLO_WRONG_VERSION,  /* these two are never sent; the detail is the other's release */
    HELLO_MALFORMED,
    HELLO_REFERRED, /* a referral follows */
};

enum handshake_state {
    HANDSHAKE_AWAITS_HELLO,
    HANDSHAKE_AWAITS_ANSWER, /* a hello has come from `rank`: call handshake_answer */
    HANDSHAKE_AWAITS_REPLY,
    HANDSHAKE_AWAITS_PROOF,
    HANDSHAKE_AWAITS_REFERRAL,
    HANDSHAKE_DONE,
    HANDSHAKE_REFERRED,
    HANDSHAKE_REFUSED, /* see `status` and `detail` */
};

/* After each call, send `output` if there is any, whatever the state. */
struct handshake {
    enum handshake_state state;
    const struct identity *self;
    int rank; /* the other end's, as are the next three */
    uint32_t features, incarnation;
    enum encrypt_mode encrypt;
    bool crosses_hosts; /* as either end sees it */
    struct purpose purpose;
    enum hello_status status;
    uint32_t detail;
    const uint8_t *output;
    size_t output_size;
    size_t length;                                                /* of the transcript so far */
    uint8_t transcript[2 * GREETING_SIZE + SEALED_REFERRAL_SIZE]; /* or a proof, which is shorter */
};

void handshake_dial(struct handshake *handshake, const struct identity *self, int rank,
                    struct purpose purpose, bool crosses_hosts, const uint8_t nonce[NONCE_SIZE]);
void handshake_accept(struct handshake *handshake, const struct identity *self, bool crosses_hosts);

/* How many bytes it needs next. Give it no more: what follows belongs to the connection. */
size_t handshake_wants(const struct handshake *handshake);
void handshake_input(struct handshake *handshake, const void *bytes, size_t size);

/* An unsigned status may also be given before the hello. */
void handshake_answer(struct handshake *handshake, enum hello_status status, uint32_t detail,
                      const uint8_t nonce[NONCE_SIZE]);

/* In place of handshake_answer, for a hello with PURPOSE_REFERABLE. */
void handshake_refer(struct handshake *handshake, const uint8_t referral[REFERRAL_SIZE],
                     const uint8_t nonce[NONCE_SIZE]);

/* The referral of a dialler in HANDSHAKE_REFERRED. */
static inline const uint8_t *handshake_referral(const struct handshake *handshake)
{
    return handshake->transcript + 2 * (size_t)GREETING_SIZE;
}

/* Whether TLS is to follow. It is known once the other end's greeting has been taken. */
static inline bool handshake_encrypts(const struct handshake *handshake)
{
    return handshake->crosses_hosts && handshake->self->encrypt != ENCRYPT_OFF;
}

/* When it is done: a secret of this connection alone, which is the same at both ends. */
void handshake_derive_key(const struct handshake *handshake, uint8_t key[SECRET_SIZE]);

#endif
