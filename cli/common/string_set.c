/* A set of strings, as a hash table with linear probing. */
#include "common/string_set.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* With the hash at hand, neither a search nor growth reads the other strings. */
struct string_slot {
    uint32_t hash;
    uint32_t id; /* the string's number plus one, or 0 in an empty slot */
};

static struct string_set kept;

/* The slot that holds it, or the empty one where it belongs. NULL matches no string. */
static struct string_slot *find_slot(const struct string_set *set, uint32_t hash,
                                     const char *string)
{
    for (size_t at = hash % set->slot_count;; at = (at + 1) % set->slot_count) {
        struct string_slot *slot = &set->slots[at];
        if (!slot->id ||
            (slot->hash == hash && string && strcmp(set->strings.all[slot->id - 1], string) == 0))
            return slot;
    }
}

static void grow_table(struct string_set *set)
{
    struct string_set old = *set;

    set->slot_count = 2 * set->slot_count + 15;
    set->slots = allocate(set->slot_count, sizeof *set->slots);
    for (size_t i = 0; i < old.slot_count; i++)
        if (old.slots[i].id)
            *find_slot(set, old.slots[i].hash, NULL) = old.slots[i];
    free(old.slots);
}

int string_set_add(struct string_set *set, const char *string)
{
    size_t length = strlen(string);
    uint32_t hash = hash_bytes(0, string, length);

    if (2 * set->strings.count >= set->slot_count)
        grow_table(set);
    struct string_slot *slot = find_slot(set, hash, string);
    if (!slot->id) {
        *ARRAY_ADD(set->strings) = memcpy(allocate(length + 1, 1), string, length + 1);
        *slot = (struct string_slot){hash, (uint32_t)set->strings.count};
    }
    return (int)slot->id - 1;
}

int string_set_find(const struct string_set *set, const char *string)
{
    uint32_t hash = hash_bytes(0, string, strlen(string));

    return set->slots ? (int)find_slot(set, hash, string)->id - 1 : -1;
}

void string_set_free(struct string_set *set)
{
    array_each(string, set->strings)
        free(*string);
    free(set->strings.all);
    free(set->slots);
    *set = (struct string_set){0};
}

const char *keep_text(const char *text)
{
    if (!text)
        return NULL;
    int number = string_set_add(&kept, text);
    return kept.strings.all[number];
}

const char *keep_format(const char *format, ...)
{
    char text[4096];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return keep_text(text);
}

text_id text_id_of(const char *text)
{
    return text && *text ? (text_id)string_set_add(&kept, text) + 1 : 0;
}

const char *text_by_id(text_id id)
{
    return id ? kept.strings.all[id - 1] : "";
}

void forget_kept_texts(void)
{
    string_set_free(&kept);
}
