/* Keys, signatures and random bytes. Keyed BLAKE2b serves as both hash and MAC. */
#include "util/secret.h"

#include "util/error.h"

#include <sodium.h>
#include <string.h>

int secret_init(void)
{
    return sodium_init() < 0 ? fail(EIO, "libsodium cannot start") : 0;
}

void secret_random(void *bytes, size_t size)
{
    randombytes_buf(bytes, size);
}

void secret_mix(uint8_t key[SECRET_SIZE], const char *purpose, const void *bytes, size_t size)
{
    crypto_generichash_state state;

    crypto_generichash_init(&state, key, SECRET_SIZE, SECRET_SIZE);
    crypto_generichash_update(&state, (const uint8_t *)purpose, strlen(purpose) + 1);
    crypto_generichash_update(&state, bytes, size);
    crypto_generichash_final(&state, key, SECRET_SIZE);
}

void secret_sign(const uint8_t key[SECRET_SIZE], const void *bytes, size_t size,
                 uint8_t signature[SIGNATURE_SIZE])
{
    crypto_generichash(signature, SIGNATURE_SIZE, bytes, size, key, SECRET_SIZE);
}

bool secret_verify(const uint8_t key[SECRET_SIZE], const void *bytes, size_t size,
                   const uint8_t signature[SIGNATURE_SIZE])
{
    uint8_t expected[SIGNATURE_SIZE];

    secret_sign(key, bytes, size, expected);
    return crypto_verify_16(expected, signature) == 0;
}

static const uint8_t only_nonce[crypto_secretbox_NONCEBYTES];

void secret_seal(const uint8_t key[SECRET_SIZE], const void *bytes, size_t size, uint8_t *sealed)
{
    _Static_assert(crypto_secretbox_MACBYTES == SIGNATURE_SIZE, "the size that callers allow for");
    crypto_secretbox_easy(sealed, bytes, size, only_nonce, key);
}

bool secret_unseal(const uint8_t key[SECRET_SIZE], const uint8_t *sealed, void *bytes, size_t size)
{
    return crypto_secretbox_open_easy(bytes, sealed, size + SIGNATURE_SIZE, only_nonce, key) == 0;
}

void secret_hex(char *text, const void *bytes, size_t size)
{
    sodium_bin2hex(text, 2 * size + 1, bytes, size);
}

bool secret_from_hex(void *bytes, size_t size, const char *text)
{
    return strlen(text) == 2 * size &&
           sodium_hex2bin(bytes, size, text, 2 * size, NULL, NULL, NULL) == 0;
}

void secret_random_text(char *text, size_t capacity)
{
    uint8_t bytes[SECRET_SIZE];

    secret_random(bytes, sizeof bytes);
    secret_hex(text, bytes, capacity / 2);
    explicit_bzero(bytes, sizeof bytes);
}
