/* Either end of a handshake. The first byte picks the end, whether the other has the key, and the
 * size of the pieces in which the rest comes. */
#include "fuzz.h"

#include "net/handshake.h"

enum { DIALS = 1, HAS_KEY = 2, FIRST_PIECE_BIT = 4 };

/* So that the corpus outlives a release, the number 1 in a greeting stands for this build's. */
static void translate_release(uint8_t greeting[PREAMBLE_SIZE])
{
    for (int i = 0; i < RELEASE_SIZE; i++)
        greeting[PREAMBLE_SIZE - RELEASE_SIZE + i] ^= (uint8_t)((release_number() ^ 1) >> 8 * i);
}

/* Signs the rest of a message, as one who has the key would. */
static void sign(const struct handshake *handshake, uint8_t *rest, size_t size)
{
    uint8_t transcript[sizeof handshake->transcript];
    size_t length = handshake->length;

    memcpy(transcript, handshake->transcript, length);
    memcpy(transcript + length, rest, size);
    secret_sign(handshake->self->key, transcript, length + size - SIGNATURE_SIZE,
                rest + size - SIGNATURE_SIZE);
}

TARGET(handshake)
{
    static const struct identity self = {.key = {1}, .rank = 1};
    uint8_t nonce[NONCE_SIZE];
    unsigned flags = get_byte(&input), piece = 1 + flags / FIRST_PIECE_BIT;
    struct handshake handshake;

    secret_random(nonce, sizeof nonce); /* or a signature from one run would serve in the next */
    if (flags & DIALS)
        handshake_dial(&handshake, &self, 0, (struct purpose){.kind = PURPOSE_REFERABLE}, false,
                       nonce);
    else
        handshake_accept(&handshake, &self, false);
    for (size_t size; (size = min_size(handshake_wants(&handshake), input.left));) {
        uint8_t *bytes = copy_of(get_part(&input, size));
        if (handshake.state < HANDSHAKE_AWAITS_PROOF && size >= PREAMBLE_SIZE)
            translate_release(bytes);
        if (flags & HAS_KEY && size == handshake_wants(&handshake))
            sign(&handshake, bytes, size);
        for (size_t at = 0; at < size && handshake_wants(&handshake); at += piece)
            handshake_input(&handshake, bytes + at, min_size(piece, size - at));
        free(bytes);
        if (handshake.state == HANDSHAKE_AWAITS_ANSWER)
            handshake_answer(&handshake, handshake.rank ? HELLO_GAVE_UP : HELLO_ACCEPTED, 0, nonce);
        REQUIRE(handshake.output_size <= GREETING_SIZE);
    }
    REQUIRE(handshake.state != HANDSHAKE_DONE || flags & HAS_KEY);
    REQUIRE(handshake.state != HANDSHAKE_REFERRED); /* the input cannot seal one */
}
