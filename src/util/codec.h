/* Little-endian numbers and byte strings. Running off the end sets `bad` instead of failing each
 * call, so a caller checks once, after the last field. */
#ifndef WIREUP_UTIL_CODEC_H
#define WIREUP_UTIL_CODEC_H

#include "util/util.h"

#include <endian.h>
#include <string.h>

struct writer {
    uint8_t *start;
    size_t size, capacity;
    bool bad;
};

struct reader {
    const uint8_t *at;
    size_t left;
    bool bad;
};

static inline struct writer writer_on(void *buffer, size_t capacity)
{
    return (struct writer){.start = buffer, .capacity = capacity};
}

static inline struct reader reader_on(const void *bytes, size_t size)
{
    return (struct reader){.at = bytes, .left = size};
}

static inline struct reader reader_on_text(const char *text)
{
    return reader_on(text, strlen(text));
}

static inline struct reader reader_of(const struct writer *writer)
{
    return reader_on(writer->start, writer->size);
}

static inline void put_bytes(struct writer *writer, const void *bytes, size_t size)
{
    if (size > writer->capacity - writer->size) {
        writer->bad = true;
    } else if (size) {
        memcpy(writer->start + writer->size, bytes, size);
        writer->size += size;
    }
}

static inline void put_number(struct writer *writer, uint64_t value, size_t width)
{
    uint8_t bytes[8];

    for (size_t i = 0; i < width; i++)
        bytes[i] = (uint8_t)(value >> 8 * i);
    put_bytes(writer, bytes, width);
}

/* A length of `width` bytes, then the bytes. */
static inline void put_sized(struct writer *writer, const void *bytes, size_t size, size_t width)
{
    put_number(writer, size, width);
    put_bytes(writer, bytes, size);
}

/* The next `size` bytes, in place. Empty if they are not all there. */
static inline struct reader get_part(struct reader *reader, size_t size)
{
    struct reader part = reader_on(reader->at, size);

    if (size > reader->left) {
        reader->bad = part.bad = true;
        reader->left = part.left = 0;
    } else if (size) {
        reader->at += size;
        reader->left -= size;
    }
    return part;
}

static inline void get_bytes(struct reader *reader, void *bytes, size_t size)
{
    struct reader part = get_part(reader, size);

    if (part.left)
        memcpy(bytes, part.at, size);
    else
        memset(bytes, 0, size);
}

static inline uint64_t get_number(struct reader *reader, size_t width)
{
    uint64_t value = 0;

    get_bytes(reader, &value, width);
    return le64toh(value);
}

static inline int get_int(struct reader *reader)
{
    return (int32_t)(uint32_t)get_number(reader, 4);
}

static inline struct reader get_sized(struct reader *reader, size_t width)
{
    return get_part(reader, get_number(reader, width));
}

#endif
