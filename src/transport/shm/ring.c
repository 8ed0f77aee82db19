/* The writer's management of a ring's space. */
#include "transport/shm/ring.h"

/* At each multiple of this the writer sees whether it can start again from 0, so that the pages
 * ever touched follow the backlog and not the size of the ring. */
enum { REWIND_STEP = 256 * KIB };

enum { PREPARE_MAX = 16 * KIB };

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

void ring_prepare_bulk(struct ring_writer *writer, size_t size)
{
    size = min_size(round_up(size, CACHE_LINE), PREPARE_MAX);
    if (crosses_step(writer, size)) {
        ring_refresh(writer);
        size_t tail = writer->freed == writer->written ? writer->head
                                                       : writer->starts[writer->freed % RING_SLOTS];
        if (tail > writer->head || writer->head - tail > size)
            return; /* the reader is behind, so latency is not what matters */
        if (size < tail)
            writer->head = 0;
    }
    size_t start = writer->head + APART; /* clear of the lines that the reader is fetching */
    for (size_t at = start; at < min_size(start + size, SHM_BULK_BYTES); at += CACHE_LINE)
        prefetch_for_write(writer->bulk + at);
}
