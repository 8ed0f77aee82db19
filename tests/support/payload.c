/* Makes and checks test data. */
#include <sys/mman.h>

#include "support/case.h"
#include "transport/thresholds.h"

enum { GUARD = 64, GUARD_BYTE = 0x5a, EVERY_SIZE_UP_TO = 130, LAST_POWER = 4 << 20 };
enum { HUGE_PAGES_FROM = 32 << 20 };

static const size_t transport_thresholds[] = {
    UNEXPECTED_INLINE_MAX,
    TINY_MAX,
    SHM_INLINE_MAX,
    UNEXPECTED_POOLED_MIN,
    128,
    256,
    512,
    SHM_WARMED_MAX,
    SHM_POLLED_MAX,
    BUFFERED_MAX,
    TCP_GATHER_MAX,
    COPY_STEP,
    STREAMING_MIN,
    VERBS_PACKET - 32,
    VERBS_PACKET,
    FABRIC_PACKET - 32,
    FABRIC_PACKET,
    SHM_CHUNK,
    TCP_READ_AHEAD,
    TCP_KEPT_COPY_MAX,
    PACKET_EAGER_MAX,
    SHM_EAGER_MAX,
    TCP_EAGER_MAX,
    STRIPE_FRAMES_MIN,
    STRIPE_RDMA_MIN,
    SINGLE_COPY_MIN,
    SINGLE_COPY_CACHED_MAX,
    CREDIT_WINDOW,
    SHM_BULK_BYTES,
    MAX_TRANSFER,
    PART_GATHER_MAX,
    PART_DIRECT_MIN,
    MESSAGE_GATHER_MAX,
    COPY_PER_PASS,
    RDMA_COPY_MAX,
    RDMA_REGISTER_STEP,
    RDMA_ASK_MAX,
};

static size_t front_guard(size_t size)
{
    return GUARD + size % 7;
}

static char *between_guards(size_t size)
{
    size_t front = front_guard(size);
    char *memory = malloc(front + size + GUARD);
    CHECK(memory);
    if (size >= HUGE_PAGES_FROM) /* or faulting it in takes longer than the test */
        madvise(memory - (uintptr_t)memory % (uintptr_t)getpagesize(), size, MADV_HUGEPAGE);
    memset(memory, GUARD_BYTE, front);
    memset(memory + front + size, GUARD_BYTE, GUARD);
    return memory + front;
}

char *buffer_new(size_t size)
{
    return memset(between_guards(size), BLANK, size);
}

void buffer_free(char *buffer, size_t size)
{
    size_t front = front_guard(size);
    check_all_bytes(buffer - front, front, GUARD_BYTE);
    check_all_bytes(buffer + size, GUARD, GUARD_BYTE);
    explicit_bzero(buffer, size);
    free(buffer - front);
}

void check_all_bytes(const void *buffer, size_t size, int byte)
{
    const unsigned char *bytes = buffer;
    if (size == 0)
        return;
    EQUAL(bytes[0], byte);
    CHECK(memcmp(bytes, bytes + 1, size - 1) == 0);
}

__attribute__((always_inline)) static inline uint64_t word_at(size_t offset, uint64_t seed)
{
    return ((seed + 1) * 0xd1342543de82ef95 + offset) * 0x9e3779b97f4a7c15;
}

char *payload_new(size_t size, uint64_t seed)
{
    char *buffer = between_guards(size);
    payload_fill(buffer, size, seed);
    return buffer;
}

/* The sanitizers are here to watch the library, and would make these loops most of a run. */
#define UNWATCHED __attribute__((no_sanitize("address", "undefined", "thread")))

UNWATCHED void payload_fill(void *buffer, size_t size, uint64_t seed)
{
    size_t at = 0;
    for (; size - at >= 8; at += 8) {
        uint64_t word = word_at(at, seed);
        __builtin_memcpy((char *)buffer + at, &word, 8);
    }
    uint64_t last = word_at(at, seed);
    memcpy((char *)buffer + at, &last, size - at);
}

UNWATCHED void payload_check(const void *buffer, size_t size, uint64_t seed)
{
    size_t at = 0;
    for (uint64_t word; size - at >= 8; at += 8) {
        __builtin_memcpy(&word, (const char *)buffer + at, 8);
        if (word != word_at(at, seed))
            break;
    }
    uint64_t last = word_at(at, seed);
    if (size - at >= 8 || memcmp((const char *)buffer + at, &last, size - at) != 0)
        check_failed(__FILE__, __LINE__, "wrong data at byte %zu of %zu", at, size);
}

uint64_t next_random(uint64_t *state)
{
    *state = *state * 0x5851f42d4c957f2d + 1;
    return *state >> 24;
}

/* The least of edge - 1, edge and edge + 1 that lies between `after` and `best`, else `best`. */
static size_t nearer(size_t after, size_t edge, size_t best)
{
    size_t size = after + 1 < edge ? edge - 1 : after + 1;
    return size <= edge + 1 && size < best ? size : best;
}

size_t next_size(size_t size)
{
    size_t next = size < EVERY_SIZE_UP_TO ? size + 1 : SIZE_MAX;
    for (size_t power = 1; power <= LAST_POWER; power *= 2)
        next = nearer(size, power, next);
    for (size_t i = 0; i < COUNT(transport_thresholds); i++)
        next = nearer(size, transport_thresholds[i], next);
    return next <= max_size ? next : SIZE_MAX;
}
