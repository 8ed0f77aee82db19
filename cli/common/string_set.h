/* A set of strings, numbered from 0 in the order of their arrival. To map strings to values, index
 * an array by those numbers. */
#ifndef WIREUP_CLI_COMMON_STRING_SET_H
#define WIREUP_CLI_COMMON_STRING_SET_H

#include "common/array.h"

/* All zeros is empty. */
struct string_set {
    ARRAY(char *) strings;
    struct string_slot *slots; /* a hash table */
    size_t slot_count;
};

/* Adds a copy unless it is there, and returns its number. */
int string_set_add(struct string_set *set, const char *string);

/* Its number, or -1. */
int string_set_find(const struct string_set *set, const char *string);

void string_set_free(struct string_set *set);

/* A copy in the process's own set, which the caller never frees. NULL gives NULL. Results and
 * messages hold their texts this way, so that they can be copied like numbers. */
const char *keep_text(const char *text);
const char *keep_format(const char *format, ...) FORMATS(1, 2);

static inline const char *or_empty(const char *text)
{
    return text ? text : "";
}

/* A kept text in half the room of a pointer. Equal texts have equal ids. NULL and "" have the id 0,
 * whose text is "". */
typedef uint32_t text_id;
text_id text_id_of(const char *text);
const char *text_by_id(text_id id);

/* Frees all of those, for a process that handles one result after another. */
void forget_kept_texts(void);

#endif
