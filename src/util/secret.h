/* Keys, signatures and random bytes, from libsodium. */
#ifndef WIREUP_UTIL_SECRET_H
#define WIREUP_UTIL_SECRET_H

#include "util/util.h"

enum { SECRET_SIZE = 32, SIGNATURE_SIZE = 16, NONCE_SIZE = 16 };

/* Call before the others. */
int secret_init(void);

void secret_random(void *bytes, size_t size);

/* Replaces `key` with a hash of it, `purpose` and the bytes. */
void secret_mix(uint8_t key[SECRET_SIZE], const char *purpose, const void *bytes, size_t size);

void secret_sign(const uint8_t key[SECRET_SIZE], const void *bytes, size_t size,
                 uint8_t signature[SIGNATURE_SIZE]);
bool secret_verify(const uint8_t key[SECRET_SIZE], const void *bytes, size_t size,
                   const uint8_t signature[SIGNATURE_SIZE]);

/* Encrypts and signs `size` bytes, which gives SIGNATURE_SIZE more. A key may seal only once. */
void secret_seal(const uint8_t key[SECRET_SIZE], const void *bytes, size_t size, uint8_t *sealed);
bool secret_unseal(const uint8_t key[SECRET_SIZE], const uint8_t *sealed, void *bytes, size_t size);

/* Writes 2 * size digits and a NUL. */
void secret_hex(char *text, const void *bytes, size_t size);

/* The reverse. False unless the text is exactly 2 * size digits. */
bool secret_from_hex(void *bytes, size_t size, const char *text);

/* Fills `text` with random hexadecimal digits and a NUL. `capacity` is odd, and at most 65. */
void secret_random_text(char *text, size_t capacity);

#endif
