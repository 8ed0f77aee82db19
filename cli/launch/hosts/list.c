/* A host list: adds entries to it, and reads it in whichever format it has. */
#include "launch/hosts/list.h"

#include "common/common.h"
#include "launch/hosts/formats.h"
#include "launch/hosts/names.h"
#include "launch/hosts/plain_text.h"
#include "util/error.h"
#include "util/settings.h"
#include "util/text.h"

#include <stdlib.h>
#include <string.h>

/* ---- Adding entries ---- */

struct addition {
    struct host_list *list;
    struct host_entry model; /* for each name of the pattern */
};

static int read_slots(const char *text, int *slots)
{
    long number;

    if (!text_to_int(text, 0, RANKS_MAX, &number))
        return fail(EINVAL, "\"%.40s\" is not a number of slots: give 0 to %d", text, RANKS_MAX);
    *slots = (int)number;
    return 0;
}

static int refuse_repeat(const struct host_entry *entry, const char *attribute)
{
    return fail(EINVAL, "%s is given its %s twice: keep one", entry->name, attribute);
}

static int set_slots(struct host_entry *entry, const char *value)
{
    if (entry->slots != SLOTS_UNSET)
        return refuse_repeat(entry, "slots");
    return read_slots(value, &entry->slots);
}

static int set_max_slots(struct host_entry *entry, const char *value)
{
    if (entry->max_slots != SLOTS_UNSET)
        return refuse_repeat(entry, "max_slots");
    return read_slots(value, &entry->max_slots);
}

static int set_port(struct host_entry *entry, const char *value)
{
    long port;

    if (entry->port)
        return refuse_repeat(entry, "port");
    if (!text_to_int(value, 1, UINT16_MAX, &port))
        return fail(EINVAL, "\"%.40s\" is not a port: give 1 to 65535", value);
    entry->port = (int)port;
    return 0;
}

static int set_user(struct host_entry *entry, const char *value)
{
    if (entry->user)
        return refuse_repeat(entry, "user");
    entry->user = new_text("%s", value);
    return names_check_user(value);
}

static const struct host_attribute {
    const char *name;
    int (*set)(struct host_entry *entry,
               const char *value); /* NULL for Hydra's, which are ignored */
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

static const struct host_attribute *find_attribute(const char *name)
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

int entries_set(struct host_list *list, size_t first, const char *name, const char *value)
{
    const struct host_attribute *found = find_attribute(name);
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
    struct host_entry *entry = &list->entries[list->count++];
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

int entries_finish(struct host_list *list, size_t first)
{
    for (size_t i = first; i < list->count; i++) {
        struct host_entry *entry = &list->entries[i];
        if (entry->slots == SLOTS_UNSET)
            entry->slots = entry->max_slots == SLOTS_UNSET ? 1 : entry->max_slots;
        if (entry->max_slots != SLOTS_UNSET && entry->slots > entry->max_slots)
            return fail(EINVAL, "%s has slots=%d, which is above its max_slots=%d", entry->name,
                        entry->slots, entry->max_slots);
    }
    return 0;
}

int entry_number(struct string_set *seen, const struct host_entry *entry)
{
    char *key = new_text("%s@%s %d", entry->user ? entry->user : "",
                         names_canonical(entry->name).text, entry->port);
    int number = string_set_add(seen, key);

    free(key);
    return number;
}

void entries_drop_repeats(struct host_list *list, size_t first)
{
    struct string_set seen = {0};
    size_t kept = first;

    for (size_t i = first; i < list->count; i++) {
        struct host_entry entry = list->entries[i];
        if (first + (size_t)entry_number(&seen, &entry) == kept) {
            list->entries[kept++] = entry;
        } else {
            free(entry.name);
            free(entry.user);
        }
    }
    list->count = kept;
    string_set_free(&seen);
}

/* ---- Reading ---- */

static int read_any_format(struct host_list *list, struct lines *lines)
{
    if (inventory_detect(*lines))
        return inventory_read(list, lines);
    if (host_table_detect(*lines))
        return host_table_read(list, lines);
    if (etc_hosts_detect(*lines))
        return etc_hosts_read(list, lines);
    return hostfile_read(list, lines);
}

/* Consumes `text`. `path` is NULL for the value of an option. */
static int take_text(struct host_list *list, char *text, const char *path)
{
    struct lines lines = lines_open(text);
    size_t before = list->count;
    int rc = path ? read_any_format(list, &lines) : hostfile_read_option(list, &lines);

    free(text);
    if (rc < 0)
        return path ? fail(-rc, "%s:%d: %s", path, lines.number, error_text())
                    : fail(-rc, "--hosts: %s", error_text());
    return list->count > before ? 0 : fail(EINVAL, "%s names no host", path ? path : "--hosts");
}

int host_list_parse(struct host_list *list, const char *text)
{
    return take_text(list, plain_text_from(text), NULL);
}

int host_list_read(struct host_list *list, const char *path)
{
    char *text;
    int rc = plain_text_read(path, 64 * MIB, &text);

    return rc < 0 ? rc : take_text(list, text, path);
}

void host_list_free(struct host_list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        free(list->entries[i].name);
        free(list->entries[i].user);
    }
    free(list->entries);
}
