/* Adds entries to a host list. */
#include "launch/hosts/entries.h"

#include "common/common.h"
#include "launch/hosts/names.h"

#include "util/error.h"
#include "util/settings.h"
#include "util/text.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

struct addition {
    struct host_list *list;
    struct entry model; /* for each name of the pattern */
};

static int read_slots(const char *text, int *slots)
{
    long number;

    if (!text_to_int(text, 0, RANKS_MAX, &number))
        return fail(EINVAL, "\"%.40s\" is not a number of slots: give 0 to %d", text, RANKS_MAX);
    *slots = (int)number;
    return 0;
}

static int refuse_repeat(const struct entry *entry, const char *attribute)
{
    return fail(EINVAL, "%s is given its %s twice: keep one", entry->name, attribute);
}

static int set_slots(struct entry *entry, const char *value)
{
    if (entry->slots != SLOTS_UNSET)
        return refuse_repeat(entry, "slots");
    return read_slots(value, &entry->slots);
}

static int set_max_slots(struct entry *entry, const char *value)
{
    if (entry->max_slots != SLOTS_UNSET)
        return refuse_repeat(entry, "max_slots");
    return read_slots(value, &entry->max_slots);
}

static int set_port(struct entry *entry, const char *value)
{
    long port;

    if (entry->port)
        return refuse_repeat(entry, "port");
    if (!text_to_int(value, 1, UINT16_MAX, &port))
        return fail(EINVAL, "\"%.40s\" is not a port: give 1 to 65535", value);
    entry->port = (int)port;
    return 0;
}

static int set_user(struct entry *entry, const char *value)
{
    if (entry->user)
        return refuse_repeat(entry, "user");
    entry->user = new_text("%s", value);
    return names_check_user(value);
}

static const struct attribute {
    const char *name;
    int (*set)(struct entry *entry, const char *value); /* NULL for Hydra's, which are ignored */
} attributes[] = {
    {"slots", set_slots},
    {"cpu", set_slots},
    {"count", set_slots},
    {"max_slots", set_max_slots},
    {"max-slots", set_max_slots},
    {"port", set_port},
    {"user", set_user},
    {"username", set_user},
    {"np", set_slots},
    {"ifhn", NULL},
    {"binding", NULL},
};

static const struct attribute *find_attribute(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(attributes); i++)
        if (strcasecmp(name, attributes[i].name) == 0)
            return &attributes[i];
    return NULL;
}

bool entries_has_attribute(const char *name)
{
    return find_attribute(name) != NULL;
}

int entries_describe(struct host_list *list, size_t first, const char *name, const char *value)
{
    const struct attribute *found = find_attribute(name);
    int rc;

    if (!found)
        return fail(EINVAL,
                    "\"%.40s=%.40s\" is neither a host name nor one of slots=, max_slots=, "
                    "port= and user=",
                    name, value);
    if (first == list->count)
        return fail(EINVAL, "%s= has no host before it on its line", name);
    if ((rc = names_check_length(value)) < 0)
        return rc;
    for (size_t i = first; rc == 0 && found->set && i < list->count; i++)
        rc = found->set(&list->entries[i], value);
    return rc;
}

static void append(void *arg, const char *name)
{
    const struct addition *addition = arg;
    struct host_list *list = addition->list;

    if (list->count == list->capacity) {
        list->capacity = 2 * list->capacity + 16;
        list->entries = reallocate(list->entries, list->capacity, sizeof *list->entries);
    }
    struct entry *entry = &list->entries[list->count++];
    *entry = addition->model;
    entry->name = new_text("%s", name);
    entry->user = entry->user ? new_text("%s", entry->user) : NULL;
}

int entries_add(struct host_list *list, char *word)
{
    struct addition addition = {list, {.slots = SLOTS_UNSET, .max_slots = SLOTS_UNSET}};
    char *at = strrchr(word, '@'), *slots;
    int rc = 0;

    if (at) {
        *at = '\0';
        addition.model.user = word;
        rc = names_check_user(word);
        word = at + 1;
    }
    if (rc < 0 || (rc = names_cut_suffix(&word, &slots)) < 0)
        return rc;
    if (slots && (rc = read_slots(slots, &addition.model.slots)) < 0)
        return rc;
    long count = names_expand(word, list->count, append, &addition);
    return count < 0 ? (int)count : 0;
}

int entries_settle(struct host_list *list, size_t first)
{
    for (size_t i = first; i < list->count; i++) {
        struct entry *entry = &list->entries[i];
        if (entry->slots == SLOTS_UNSET)
            entry->slots = entry->max_slots == SLOTS_UNSET ? 1 : entry->max_slots;
        if (entry->max_slots != SLOTS_UNSET && entry->slots > entry->max_slots)
            return fail(EINVAL, "%s has slots=%d, which is above its max_slots=%d", entry->name,
                        entry->slots, entry->max_slots);
    }
    return 0;
}

char *entry_key(const struct entry *entry)
{
    return new_text("%s@%s %d", entry->user ? entry->user : "", names_canonical(entry->name).text,
                    entry->port);
}

void entries_drop_repeats(struct host_list *list, size_t first)
{
    json_t *seen = json_object();
    size_t kept = first;

    for (size_t i = first; i < list->count; i++) {
        struct entry entry = list->entries[i];
        char *key = entry_key(&entry);
        if (json_object_get(seen, key)) {
            free(entry.name);
            free(entry.user);
        } else {
            json_object_set_new(seen, key, json_true());
            list->entries[kept++] = entry;
        }
        free(key);
    }
    list->count = kept;
    json_decref(seen);
}
