/* Test data. */
#include "bench/coordinator/pattern.h"

#include <endian.h>
#include <string.h>

/* Odd, and with bits all over, so that every byte changes from word to word. */
#define WORD_STEP UINT64_C(0x9e3779b97f4a7c15)
#define SEED_STEP UINT64_C(0xd1b54a32d192ed03)

static inline void fill(unsigned char *bytes, size_t size, uint64_t seed, uint64_t flip)
{
    uint64_t value = (seed + 1) * SEED_STEP, word;
    size_t at = 0;

    for (; at + sizeof word <= size; at += sizeof word, value += WORD_STEP) {
        word = htole64(value ^ flip);
        memcpy(bytes + at, &word, sizeof word);
    }
    for (value ^= flip; at < size; at++, value >>= 8)
        bytes[at] = (unsigned char)value;
}

void pattern_fill(void *buffer, size_t size, uint64_t seed)
{
    fill(buffer, size, seed, 0);
}

void pattern_spoil(void *buffer, size_t size, uint64_t seed)
{
    fill(buffer, size, seed, UINT64_MAX);
}

size_t pattern_check(const void *buffer, size_t size, uint64_t seed)
{
    const unsigned char *bytes = buffer;
    uint64_t value = (seed + 1) * SEED_STEP, word;
    size_t at = 0;

    for (; at + sizeof word <= size; at += sizeof word, value += WORD_STEP) {
        memcpy(&word, bytes + at, sizeof word);
        if (le64toh(word) != value)
            break;
    }
    for (; at < size && bytes[at] == (unsigned char)value; value >>= 8)
        at++;
    return at;
}
