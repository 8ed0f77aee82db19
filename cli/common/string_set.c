/* A set of strings, as a hash table with linear probing. */
#include "common/string_set.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct string_set kept;

/* The slot that holds it, or the empty one where it belongs. */
static uint32_t *find_slot(const struct string_set *set, const char *string)
{
    size_t at = hash_bytes(0, string, strlen(string)) % set->slot_count;

    while (set->slots[at] && strcmp(set->strings.all[set->slots[at] - 1], string) != 0)
        at = (at + 1) % set->slot_count;
    return &set->slots[at];
}

static void grow_table(struct string_set *set)
{
    free(set->slots);
    set->slot_count = 2 * set->slot_count + 15;
    set->slots = allocate(set->slot_count, sizeof *set->slots);
    for (size_t i = 0; i < set->strings.count; i++)
        *find_slot(set, set->strings.all[i]) = (uint32_t)i + 1;
}

int string_set_add(struct string_set *set, const char *string)
{
    if (2 * set->strings.count >= set->slot_count)
        grow_table(set);
    uint32_t *slot = find_slot(set, string);
    if (!*slot) {
        *ARRAY_ADD(set->strings) = new_text("%s", string);
        *slot = (uint32_t)set->strings.count;
    }
    return (int)*slot - 1;
}

int string_set_find(const struct string_set *set, const char *string)
{
    return set->slots ? (int)*find_slot(set, string) - 1 : -1;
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
