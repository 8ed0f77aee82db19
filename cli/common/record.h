/* Tables that describe the members of a struct. One table serves to send the struct to another
 * rank, and to write and read it as JSON and CSV:
 *
 *     static const struct field port_fields[] = {
 *         FIELD(struct port, name),
 *         FIELD(struct port, mtu, .optional = true),
 *         FIELD_ARRAY(struct port, addresses),
 *         {0}};
 *
 * A value that is unknown is NONE in a signed integer, NAN in a real and NULL in a text. JSON has
 * null for it. Texts come from keep_text, so a struct owns only its arrays. */
#ifndef WIREUP_CLI_COMMON_RECORD_H
#define WIREUP_CLI_COMMON_RECORD_H

#include "common/string_set.h"

#include <math.h>

enum { NONE = -1 };

/* Binary data, for messages only. */
struct bytes {
    size_t size;
    unsigned char data[1024];
};

enum field_type {
    FIELD_TYPE_BOOL,
    FIELD_TYPE_SIGNED,   /* of 4 or 8 bytes */
    FIELD_TYPE_UNSIGNED, /* likewise, or an enum */
    FIELD_TYPE_REAL,     /* a double or a float */
    FIELD_TYPE_TEXT,
    FIELD_TYPE_BYTES,
    FIELD_TYPE_RECORD,
};

/* A table ends with a row of zeros. */
struct field {
    const char *member;
    size_t offset;
    size_t size;                /* of the value, or of each item */
    const struct field *fields; /* of a record */
    enum field_type type;
    bool is_array; /* an ARRAY of that type */

    /* For JSON. An optional member is left out if it is unknown or false, an array whose `all` is
     * NULL, or a record whose first member is one of those. A missing text reads as NULL if it is
     * optional, and else as "". */
    bool optional;
    bool (*only_if)(const void *record); /* or NULL. Left out unless this holds for its struct */
    const char *key; /* if it is not the member's own name, which is the part after any dot */
};

#define MEMBER_OF(owner, name) (((owner *)0)->name)
#define FIELD_TYPE_OF(value) \
    _Generic(value, bool: FIELD_TYPE_BOOL, int: FIELD_TYPE_SIGNED, long: FIELD_TYPE_SIGNED,   \
        long long: FIELD_TYPE_SIGNED, unsigned: FIELD_TYPE_UNSIGNED,                          \
        unsigned long: FIELD_TYPE_UNSIGNED, unsigned long long: FIELD_TYPE_UNSIGNED,          \
        float: FIELD_TYPE_REAL, double: FIELD_TYPE_REAL, const char *: FIELD_TYPE_TEXT,       \
        struct bytes: FIELD_TYPE_BYTES)

/* Rows for a member that is a value, an ARRAY of values, a struct, or an ARRAY of structs. After
 * the member's name, or the struct's table, may come .key, .optional and .only_if. */
#define FIELD(owner, name, ...)                                                               \
    {                                                                                         \
        .member = #name, .offset = offsetof(owner, name),                                     \
        .type = FIELD_TYPE_OF(MEMBER_OF(owner, name)), .size = sizeof MEMBER_OF(owner, name), \
        __VA_ARGS__                                                                           \
    }
#define FIELD_ARRAY(owner, name, ...)                                               \
    {                                                                               \
        .member = #name, .offset = offsetof(owner, name),                           \
        .type = FIELD_TYPE_OF(MEMBER_OF(owner, name).all[0]),                       \
        .size = sizeof MEMBER_OF(owner, name).all[0], .is_array = true, __VA_ARGS__ \
    }
#define FIELD_RECORD(owner, name, ...)                                               \
    {                                                                                \
        .member = #name, .offset = offsetof(owner, name), .type = FIELD_TYPE_RECORD, \
        .size = sizeof MEMBER_OF(owner, name), .fields = __VA_ARGS__                 \
    }
#define FIELD_RECORDS(owner, name, ...)                                                       \
    {                                                                                         \
        .member = #name, .offset = offsetof(owner, name), .type = FIELD_TYPE_RECORD,          \
        .size = sizeof MEMBER_OF(owner, name).all[0], .is_array = true, .fields = __VA_ARGS__ \
    }

/* Any ARRAY, as the code that follows a table sees it. */
struct __attribute__((may_alias)) any_array {
    char *all;
    size_t count;
};

/* Its name in JSON and CSV. */
const char *field_key(const struct field *field);

/* The row with this key, or NULL. */
const struct field *field_find(const struct field *fields, const char *key);

/* `value` points to the member, or to an item of it. The first two are for booleans and integers.
 * The third is for any number, and gives NAN if it is unknown. */
int64_t field_get_integer(const struct field *field, const void *value);
void field_set_integer(const struct field *field, void *value, int64_t integer);
double field_get_number(const struct field *field, const void *value);
void field_set_real(const struct field *field, void *value, double real);

/* Frees the arrays in it, and leaves them empty. */
void record_free(const struct field *fields, void *record);

/* Appends the record, in a form that does not depend on the host's byte order or word size. */
void record_encode(const struct field *fields, const void *record, struct any_array *bytes);

/* Sets the members that the table lists. Returns false if the bytes are damaged, or were made with
 * another table; there is then nothing to free. */
bool record_decode(const struct field *fields, void *record, const void *bytes, size_t size);

#endif
