/* Buffers in parts: makes them, and finds the bytes at an offset. */
#include "proto/buffer.h"

#include <stdlib.h>

static bool is_small(const struct iovec *parts, int count, int index)
{
    return index >= 0 && index < count && parts[index].iov_len < PART_GATHER_MAX;
}

/* A small message is copied whole, so that it can go eagerly. In a larger one, small parts that
 * follow each other are copied, since each would otherwise take a frame. */
static bool is_gathered(const struct iovec *parts, int count, int index, size_t size)
{
    return size <= MESSAGE_GATHER_MAX ||
           (is_small(parts, count, index) &&
            (is_small(parts, count, index - 1) || is_small(parts, count, index + 1)));
}

static void add_part(struct parts *parts, uint8_t *address, size_t size)
{
    struct part *last = parts->count ? &parts->each[parts->count - 1] : NULL;

    if (last && last->address + last->size == address)
        last->size += size;
    else
        parts->each[parts->count++] =
            (struct part){address, last ? last->offset + last->size : 0, size};
}

bool buffer_of_parts(struct buffer *buffer, const struct iovec *parts, int count, size_t size,
                     bool gathers)
{
    size_t copied = 0;

    *buffer = (struct buffer){.length = size};
    if (count == 1)
        buffer->address = parts->iov_base;
    if (count == 1 || !size)
        return true;
    for (int i = 0; gathers && i < count; i++)
        copied += is_gathered(parts, count, i, size) ? parts[i].iov_len : 0;
    struct parts *own = malloc(sizeof *own + (size_t)count * sizeof *own->each + copied);
    if (!own)
        return false;
    list_init(&own->in_use);
    own->count = 0;
    uint8_t *copy = (uint8_t *)&own->each[count];
    for (int i = 0; i < count; i++) {
        uint8_t *address = parts[i].iov_base;
        if (!parts[i].iov_len)
            continue;
        if (gathers && is_gathered(parts, count, i, size)) {
            address = memcpy(copy, address, parts[i].iov_len);
            copy += parts[i].iov_len;
        }
        add_part(own, address, parts[i].iov_len);
    }
    buffer->parts = own;
    if (own->count == 1)
        buffer->address = own->each->address;
    return true;
}

void buffer_discard(struct buffer *buffer)
{
    if (buffer->parts)
        list_remove(&buffer->parts->in_use);
    free(buffer->parts);
    buffer->parts = NULL;
    buffer->address = NULL;
}

static const struct part *part_at(const struct parts *parts, size_t offset)
{
    int low = 0, high = parts->count - 1;

    while (low < high) {
        int middle = (low + high + 1) / 2;
        if (parts->each[middle].offset <= offset)
            low = middle;
        else
            high = middle - 1;
    }
    return &parts->each[low];
}

struct part buffer_piece(const struct buffer *buffer, size_t offset, size_t most)
{
    if (!buffer_is_split(buffer))
        return (struct part){buffer->address ? buffer->address + offset : NULL, offset, most};
    const struct part *part = part_at(buffer->parts, offset);
    size_t skipped = offset - part->offset;
    return (struct part){part->address + skipped, offset, min_size(part->size - skipped, most)};
}

size_t buffer_small_run(const struct buffer *buffer, size_t offset, size_t most)
{
    size_t run = 0;

    while (run < most) {
        size_t size = buffer_piece(buffer, offset + run, most - run).size;
        if (size >= PART_DIRECT_MIN)
            break;
        run += size;
    }
    return run;
}

void buffer_aim_split(const struct buffer *buffer, size_t offset, size_t size, struct sink *sink)
{
    struct part first = buffer_piece(buffer, offset, size);

    sink->at = first.address;
    sink->room = first.size;
    sink->next = part_at(buffer->parts, offset) + 1;
    sink->room_later = size - first.size;
}

bool parts_overlap(const struct parts *parts, const void *memory, size_t size)
{
    uintptr_t start = (uintptr_t)memory;

    for (const struct part *part = parts->each; part < parts->each + parts->count; part++)
        if ((uintptr_t)part->address < start + size &&
            start < (uintptr_t)part->address + part->size)
            return true;
    return false;
}
