/* Buffers that notice overruns, data that notices misplacement, and the sizes worth trying. */
#ifndef TESTS_PAYLOAD_H
#define TESTS_PAYLOAD_H

#include <stddef.h>
#include <stdint.h>

enum {
    SMALL = 1024,    /* the most that wireup.h promises to send with no receive */
    LARGE = 2 << 20, /* past every threshold: waits for its receive on any transport */
    BLANK = 0xa5,    /* the bytes of a new buffer */
};

/* Alignment varies with the size. Freeing checks the bytes on either side, and spoils the data in
 * case the library still reads it. */
char *buffer_new(size_t size);
void buffer_free(char *buffer, size_t size);
void check_all_bytes(const void *buffer, size_t size, int byte);

char *payload_new(size_t size, uint64_t seed);
void payload_fill(void *buffer, size_t size, uint64_t seed);
void payload_check(const void *buffer, size_t size, uint64_t seed);

/* The same sequence for the same starting state, on every rank. */
uint64_t next_random(uint64_t *state);

/* Every size up to two cache lines, then one byte either side of each power of two and of each
 * threshold in the library, in rising order. Gives SIZE_MAX after the last. */
size_t next_size(size_t size);

#define for_each_size(size) for (size_t size = 0; (size) != SIZE_MAX; (size) = next_size(size))

#endif
