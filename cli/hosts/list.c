/* Reads host lists. */
#include "hosts/list.h"

#include "common.h"
#include "hosts/names.h"
#include "hosts/plain_text.h"

#include "base/error.h"
#include "base/settings.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

#define BLANKS " \t\f\v"

struct line {
    struct host_list *list;
    size_t group;       /* the first entry of the latest pattern, which NAME=VALUE describes */
    struct entry model; /* for the names of the pattern in hand */
};

static int read_slots(const char *text, int *slots)
{
    long number;

    if (!text_to_int(text, 0, RANKS_MAX, &number))
        return fail(EINVAL, "\"%.40s\" is not a number of slots: give 0 to %d", text, RANKS_MAX);
    *slots = (int)number;
    return 0;
}

static int set_slots(struct entry *entry, const char *value)
{
    if (entry->slots != SLOTS_UNSET)
        return fail(EINVAL, "the slots of %s are given twice: keep one", entry->name);
    return read_slots(value, &entry->slots);
}

static int set_max_slots(struct entry *entry, const char *value)
{
    return read_slots(value, &entry->max_slots);
}

static int set_port(struct entry *entry, const char *value)
{
    long port;

    if (!text_to_int(value, 1, UINT16_MAX, &port))
        return fail(EINVAL, "\"%.40s\" is not a port: give 1 to 65535", value);
    entry->port = (int)port;
    return 0;
}

static int set_user(struct entry *entry, const char *value)
{
    free(entry->user);
    entry->user = new_text("%s", value);
    return names_check_user(value);
}

static const struct attribute {
    const char *name;
    int (*set)(struct entry *entry, const char *value);
} attributes[] = {
    {"slots", set_slots},         {"cpu", set_slots},           {"count", set_slots},
    {"max_slots", set_max_slots}, {"max-slots", set_max_slots}, {"port", set_port},
    {"user", set_user},           {"username", set_user},
};

static int describe_group(struct line *line, const char *name, const char *value)
{
    struct host_list *list = line->list;
    const struct attribute *found = NULL;
    int rc = 0;

    for (size_t i = 0; i < COUNT_OF(attributes); i++)
        if (strcasecmp(name, attributes[i].name) == 0)
            found = &attributes[i];
    if (!found)
        return fail(EINVAL,
                    "\"%.40s=%.40s\" is neither a host name nor one of slots=, max_slots=, "
                    "port= and user=",
                    name, value);
    if (line->group == list->count)
        return fail(EINVAL, "%s= has no host before it on its line", name);
    for (size_t i = line->group; rc == 0 && i < list->count; i++)
        rc = found->set(&list->entries[i], value);
    return rc;
}

static void append(void *arg, const char *name)
{
    const struct line *line = arg;
    struct host_list *list = line->list;

    if (list->count == list->capacity) {
        list->capacity = 2 * list->capacity + 16;
        list->entries = reallocate(list->entries, list->capacity, sizeof *list->entries);
    }
    struct entry *entry = &list->entries[list->count++];
    *entry = line->model;
    entry->name = new_text("%s", name);
    entry->user = entry->user ? new_text("%s", entry->user) : NULL;
}

/* Cuts ":N" from the word, and the brackets from an IPv6 address. */
static int cut_slots(char **word, int *slots)
{
    char *colon = strchr(*word, ':'), *bracket = strchr(*word, ']');

    if (!colon || names_is_ipv6(*word))
        return 0;
    if (**word == '[' && bracket > colon && (!bracket[1] || bracket[1] == ':')) {
        *bracket = '\0';
        colon = bracket + 1;
        if (!names_is_ipv6(++*word))
            return fail(EINVAL, "\"%.80s\" is not an IPv6 address", *word);
    } else if (strchr(colon + 1, ':')) {
        return fail(EINVAL, "\"%.80s\" is not HOST:SLOTS, an IPv6 address or [ADDRESS]:SLOTS",
                    *word);
    }
    if (!*colon)
        return 0;
    *colon = '\0';
    return read_slots(colon + 1, slots);
}

/* [USER@]PATTERN[:SLOTS] */
static int take_hosts(struct line *line, char *word)
{
    char *at = strrchr(word, '@');
    int rc = 0;

    line->group = line->list->count;
    line->model = (struct entry){.slots = SLOTS_UNSET, .max_slots = SLOTS_UNSET};
    if (at) {
        *at = '\0';
        line->model.user = word;
        rc = names_check_user(word);
        word = at + 1;
    }
    if (rc < 0 || (rc = cut_slots(&word, &line->model.slots)) < 0)
        return rc;
    long count = names_count(word);
    if (count < 0)
        return (int)count;
    if (line->list->count + (size_t)count > NAMES_MAX)
        return fail(E2BIG, "\"%.80s\" takes the list beyond 1,000,000 names", word);
    return names_expand(word, append, line);
}

/* Cuts the next word from *text, or returns NULL. A comma between brackets is part of a range. */
static char *next_word(char **text)
{
    char *word = *text + strspn(*text, BLANKS ","), *end = word;

    for (bool in_range = false; *end && !strchr(in_range ? BLANKS : BLANKS ",", *end); end++)
        in_range = *end == '[' || (in_range && *end != ']');
    *text = *end ? end + 1 : end;
    *end = '\0';
    return *word ? word : NULL;
}

/* Makes "slots = 4" one word. */
static void close_up_assignments(char *text)
{
    char *to = text;

    for (const char *from = text; *from;) {
        size_t blanks = strspn(from, BLANKS);
        if (!blanks || (from[blanks] != '=' && (to == text || to[-1] != '=')))
            *to++ = *from;
        from += blanks ? blanks : 1;
    }
    *to = '\0';
}

/* "HOST SLOTS QUEUE PROCESSORS", of which the last two say nothing to us. */
static bool is_from_grid_engine(const char *text)
{
    const char *first = text + strspn(text, BLANKS), *gap = first + strcspn(first, BLANKS ",");
    const char *second = gap + strspn(gap, BLANKS);
    size_t digits = strspn(second, "0123456789");

    return digits && strchr(BLANKS, second[digits]) && !strchr(text, '=');
}

static int take_words(struct line *line, char *text)
{
    int rc = 0;

    close_up_assignments(text);
    for (char *word; rc == 0 && (word = next_word(&text));) {
        char *equals = strchr(word, '=');
        if (equals)
            *equals = '\0';
        rc = equals ? describe_group(line, word, equals + 1) : take_hosts(line, word);
    }
    return rc;
}

static int settle_slots(struct entry *entry)
{
    if (entry->slots == SLOTS_UNSET)
        entry->slots = entry->max_slots == SLOTS_UNSET ? 1 : entry->max_slots;
    if (entry->max_slots != SLOTS_UNSET && entry->slots > entry->max_slots)
        return fail(EINVAL, "%s has slots=%d, which is above its max_slots=%d", entry->name,
                    entry->slots, entry->max_slots);
    return 0;
}

static int take_line(struct host_list *list, char *text, bool in_file)
{
    struct line line = {.list = list, .group = list->count};
    size_t first = list->count;
    int rc;

    text[strcspn(text, "#")] = '\0';
    if (in_file && is_from_grid_engine(text)) {
        if ((rc = take_hosts(&line, next_word(&text))) == 0)
            rc = describe_group(&line, "slots", next_word(&text));
    } else {
        rc = take_words(&line, text);
    }
    for (size_t i = first; rc == 0 && i < list->count; i++)
        rc = settle_slots(&list->entries[i]);
    return rc;
}

/* Consumes `text`. `path` is NULL for the value of an option. */
static int take_text(struct host_list *list, char *text, const char *path)
{
    size_t before = list->count;
    int rc = 0, number = 0;

    for (char *rest = text; rc == 0 && rest; number++)
        rc = take_line(list, strsep(&rest, "\n"), path != NULL);
    free(text);
    if (rc < 0)
        return path ? fail(-rc, "%s:%d: %s", path, number, error_text())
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
