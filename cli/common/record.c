/* Reads and sets the members of a struct through its table, and encodes it for the wire.
 *
 * An encoding is the members in order, then a checksum that also covers their names. Integers and
 * lengths take 7 bits to a byte, so that a message stays within one packet. */
#include "common/record.h"

#include "util/codec.h"

#include <stdlib.h>

enum { CHECKSUM_SIZE = 4 };

const char *field_key(const struct field *field)
{
    const char *dot = strrchr(field->member, '.');

    return field->key ? field->key : dot ? dot + 1 : field->member;
}

const struct field *field_find(const struct field *fields, const char *key)
{
    for (; fields->member; fields++)
        if (strcmp(field_key(fields), key) == 0)
            return fields;
    return NULL;
}

int64_t field_get_integer(const struct field *field, const void *value)
{
    int64_t wide;

    if (field->type == FIELD_TYPE_BOOL)
        return *(const bool *)value;
    if (field->size == sizeof(int) && field->type == FIELD_TYPE_SIGNED)
        return *(const int *)value;
    if (field->size == sizeof(int))
        return *(const unsigned *)value;
    memcpy(&wide, value, sizeof wide);
    return wide;
}

void field_set_integer(const struct field *field, void *value, int64_t integer)
{
    if (field->type == FIELD_TYPE_BOOL)
        *(bool *)value = integer > 0;
    else if (field->size == sizeof(int))
        *(int *)value = (int)integer;
    else
        memcpy(value, &integer, sizeof integer);
}

double field_get_number(const struct field *field, const void *value)
{
    if (field->type == FIELD_TYPE_REAL)
        return field->size == sizeof(float) ? *(const float *)value : *(const double *)value;
    int64_t integer = field_get_integer(field, value);
    return integer < 0 ? NAN : (double)integer;
}

void field_set_real(const struct field *field, void *value, double real)
{
    if (field->size == sizeof(float))
        *(float *)value = (float)real;
    else
        *(double *)value = real;
}

void record_free(const struct field *fields, void *record)
{
    for (const struct field *field = fields; field->member; field++) {
        void *member = (char *)record + field->offset;
        struct any_array *array = member;
        if (!field->is_array) {
            if (field->fields)
                record_free(field->fields, member);
            continue;
        }
        for (size_t i = 0; field->fields && i < array->count; i++)
            record_free(field->fields, array->all + i * field->size);
        free(array->all);
        *array = (struct any_array){0};
    }
}

static uint32_t checksum(const struct field *fields, const void *bytes, size_t size)
{
    uint32_t sum = hash_bytes(0, bytes, size);

    for (; fields->member; fields++)
        sum = hash_bytes(sum, fields->member, strlen(fields->member));
    return sum;
}

/* ---- Encoding ---- */

static void encode_integer(struct any_array *out, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *ARRAY_ADD(*out) = (char)(value | 0x80);
    *ARRAY_ADD(*out) = (char)value;
}

/* The length is one more than the size, so that 0 can stand for NULL. */
static void encode_string(struct any_array *out, const void *bytes, size_t size)
{
    encode_integer(out, bytes ? size + 1 : 0);
    for (size_t i = 0; i < size; i++)
        *ARRAY_ADD(*out) = ((const char *)bytes)[i];
}

static void encode_members(const struct field *fields, const char *record, struct any_array *out);

static void encode_value(const struct field *field, const void *value, struct any_array *out)
{
    if (field->type == FIELD_TYPE_RECORD) {
        encode_members(field->fields, value, out);
    } else if (field->type == FIELD_TYPE_TEXT) {
        const char *text = *(const char *const *)value;
        encode_string(out, text, text ? strlen(text) : 0);
    } else if (field->type == FIELD_TYPE_BYTES) {
        const struct bytes *bytes = value;
        encode_string(out, bytes->data, bytes->size);
    } else if (field->type == FIELD_TYPE_REAL) {
        uint64_t bits;
        memcpy(&bits, &(double){field_get_number(field, value)}, sizeof bits);
        /* The low bytes of a round number are zeros. Swapped to the top, they are not sent. */
        encode_integer(out, __builtin_bswap64(bits));
    } else {
        /* Adding 1 turns NONE, which is -1, into a single byte. */
        encode_integer(out, (uint64_t)field_get_integer(field, value) + 1);
    }
}

static void encode_members(const struct field *fields, const char *record, struct any_array *out)
{
    for (const struct field *field = fields; field->member; field++) {
        const void *member = record + field->offset;
        const struct any_array *array = member;
        if (!field->is_array) {
            encode_value(field, member, out);
            continue;
        }
        encode_integer(out, array->count);
        for (size_t i = 0; i < array->count; i++)
            encode_value(field, array->all + i * field->size, out);
    }
}

void record_encode(const struct field *fields, const void *record, struct any_array *bytes)
{
    size_t start = bytes->count;

    encode_members(fields, record, bytes);
    uint32_t sum = checksum(fields, bytes->all ? bytes->all + start : "", bytes->count - start);
    for (int i = 0; i < CHECKSUM_SIZE; i++)
        *ARRAY_ADD(*bytes) = (char)(sum >> 8 * i);
}

/* ---- Decoding ---- */

static uint64_t decode_integer(struct reader *in)
{
    uint64_t value = 0, byte = 0x80;

    for (int shift = 0; shift < 64 && byte & 0x80; shift += 7)
        value |= ((byte = get_number(in, 1)) & 0x7f) << shift;
    return value;
}

static const char *decode_text(struct reader *in, uint64_t length)
{
    struct reader part = get_part(in, length - 1);
    char *copy = new_text("%.*s", (int)part.left, (const char *)part.at);
    const char *text = keep_text(copy);

    free(copy);
    return text;
}

static void decode_members(const struct field *fields, char *record, struct reader *in);

static void decode_value(const struct field *field, void *value, struct reader *in)
{
    uint64_t word = field->type == FIELD_TYPE_RECORD ? 0 : decode_integer(in);

    if (field->type == FIELD_TYPE_RECORD) {
        decode_members(field->fields, value, in);
    } else if (field->type == FIELD_TYPE_TEXT) {
        *(const char **)value = word ? decode_text(in, word) : NULL;
    } else if (field->type == FIELD_TYPE_BYTES) {
        struct bytes *bytes = value;
        in->bad |= word - 1 > sizeof bytes->data;
        bytes->size = in->bad ? 0 : word - 1;
        get_bytes(in, bytes->data, bytes->size);
    } else if (field->type == FIELD_TYPE_REAL) {
        double real;
        memcpy(&real, &(uint64_t){__builtin_bswap64(word)}, sizeof real);
        field_set_real(field, value, real);
    } else {
        field_set_integer(field, value, (int64_t)(word - 1));
    }
}

static void decode_members(const struct field *fields, char *record, struct reader *in)
{
    for (const struct field *field = fields; field->member; field++) {
        void *member = record + field->offset;
        struct any_array *array = member;
        if (!field->is_array) {
            decode_value(field, member, in);
            continue;
        }
        *array = (struct any_array){0};
        for (uint64_t count = decode_integer(in); array->count < count && !in->bad;) {
            array->all = array_grow(array->all, array->count, field->size);
            decode_value(field, array->all + array->count++ * field->size, in);
        }
    }
}

bool record_decode(const struct field *fields, void *record, const void *bytes, size_t size)
{
    struct reader rest = reader_on(bytes, size), in = get_part(&rest, size - CHECKSUM_SIZE);

    if (in.bad || get_number(&rest, CHECKSUM_SIZE) != checksum(fields, in.at, in.left))
        return false;
    decode_members(fields, record, &in);
    if (in.bad || in.left)
        record_free(fields, record);
    return !in.bad && !in.left;
}
