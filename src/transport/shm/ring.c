/* The writer's management of a ring's space. */
#include "transport/shm/ring.h"

/* At each multiple of this the writer sees whether it can start again from 0, so that the pages
 * ever touched follow the backlog and not the size of the ring. */
enum { REWIND_STEP = 256 * KIB };

enum { OWN_AT_ONCE = 2 * KIB }; /* what arrives meanwhile waits */

_Static_assert(SHM_BULK_BYTES % REWIND_STEP == 0 && (int)SHM_EAGER_MAX <= REWIND_STEP,
               "an expected payload that crosses no step lies inside the area");

bool ring_refresh(struct ring_writer *writer)
{
    /* Acquire: pairs with the release in ring_consume. */
    uint32_t more =
        atomic_load_explicit(writer->taken, memory_order_acquire) - (uint32_t)writer->freed;

    if (more > writer->written - writer->freed) {
        writer->corrupt = true;
        return false;
    }
    writer->freed += more;
    return more > 0;
}

/* The bytes in use run from the oldest unread slot's start round to `head`. They never fill the
 * area, so equal ends mean that it is empty. Returns where `size` bytes fit, or -1. */
static long find_room(const struct ring_writer *writer, size_t size)
{
    size_t head = writer->head, tail = writer->starts[writer->freed % RING_SLOTS];

    if (head < tail)
        return head + size < tail ? (long)head : -1;
    if (head + size <= SHM_BULK_BYTES)
        return (long)head;
    return size < tail ? 0 : -1;
}

static bool crosses_step(const struct ring_writer *writer, size_t size)
{
    return writer->head &&
           (writer->head - 1) / REWIND_STEP != (writer->head + size - 1) / REWIND_STEP;
}

uint8_t *ring_claim_bulk(struct ring_writer *writer, size_t size)
{
    writer->expected = 0; /* those lines are no longer free */
    size = round_up(size, CACHE_LINE);
    if (crosses_step(writer, size)) {
        ring_refresh(writer);
        if (writer->freed == writer->written)
            writer->head = writer->starts[writer->written % RING_SLOTS] = 0;
    }
    long at = find_room(writer, size);
    if (at < 0 && ring_refresh(writer))
        at = find_room(writer, size);
    if (at < 0)
        return NULL;
    writer->head = (uint32_t)((size_t)at + size);
    return writer->bulk + at;
}

void ring_expect_bulk(struct ring_writer *writer, size_t size, bool soon)
{
    size_t start = writer->head + APART; /* clear of the lines that the reader is fetching */
    size_t end = min_size(start + min_size(size, SHM_CHUNK), SHM_BULK_BYTES);

    for (size_t at = start; soon && at < end; at += CACHE_LINE)
        prefetch_for_write(writer->bulk + at);
    writer->expected = (uint32_t)min_size(size, SHM_EAGER_MAX);
    writer->owned = 0;
}

void ring_own_bulk(struct ring_writer *writer)
{
    if (!writer->owned) {
        ring_refresh(writer);
        if (writer->freed != writer->written)
            return;
        if (crosses_step(writer, writer->expected))
            writer->head = 0;
    }
    uint32_t at = writer->owned, end = (uint32_t)min_size(at + OWN_AT_ONCE, writer->expected);
    for (volatile uint8_t *room = writer->bulk + writer->head; at < end; at += CACHE_LINE)
        room[at] = 0;
    writer->owned = at;
}
