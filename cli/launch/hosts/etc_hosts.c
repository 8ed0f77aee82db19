/* Host lists in the form of /etc/hosts. The first name of a line is its host. */
#include "launch/hosts/formats.h"
#include "launch/hosts/names.h"

#include "util/error.h"

#include <stdlib.h>
#include <string.h>

static bool has_address_and_name(const char *line)
{
    struct line_copy copy = line_copy(line);
    char *state;

    line_tidy(copy.text);
    const char *address = strtok_r(copy.text, BLANKS, &state);
    const char *name = strtok_r(NULL, BLANKS, &state);
    return name && names_is_address(address) && !names_is_address(name) && !names_is_number(name) &&
           !strpbrk(name, "=,");
}

static bool has_attribute(const char *line)
{
    return line[strcspn(line, "#=")] == '=';
}

bool etc_hosts_detect(struct lines lines)
{
    return lines_any(lines, has_address_and_name) && !lines_any(lines, has_attribute);
}

/* The lines that every system has, and those that block a name. They stand for no host. */
static bool is_boilerplate(const char *address, const char *name)
{
    return strncasecmp(name, "localhost", strlen("localhost")) == 0 ||
           strncasecmp(name, "ip6-", strlen("ip6-")) == 0 ||
           strncasecmp(name, "ipv6-", strlen("ipv6-")) == 0 || strcmp(address, "0.0.0.0") == 0 ||
           strcmp(address, "255.255.255.255") == 0;
}

struct seen_name {
    const char *address[2]; /* IPv4 and IPv6; they point into the file's text */
};

/* Every name and address so far, each in its canonical spelling. */
struct seen_words {
    struct string_set set;
    ARRAY(struct seen_name) names; /* by their numbers in the set */
};

/* Returns whether the word has been seen before. */
static bool note_word(struct seen_words *seen, const char *word)
{
    bool is_known =
        (size_t)string_set_add(&seen->set, names_canonical(word).text) < seen->names.count;

    if (!is_known)
        *ARRAY_ADD(seen->names) = (struct seen_name){0};
    return is_known;
}

/* A name that comes with two addresses of one family is more likely a rack or a role. */
static int note_address(struct seen_words *seen, const char *name, const char *address)
{
    int number = string_set_find(&seen->set, names_canonical(name).text);
    const char **earlier = &seen->names.all[number].address[names_is_ipv6(address)];

    if (strncmp(address, "127.", strlen("127.")) == 0)
        return 0;
    if (*earlier && strcmp(names_canonical(*earlier).text, names_canonical(address).text) != 0)
        return fail(EINVAL,
                    "\"%.80s\" has both %s and %s, so it may not be a host's name: list only the "
                    "names, or only the addresses",
                    name, names_canonical(*earlier).text, address);
    *earlier = address;
    return 0;
}

/* A line adds no host if an earlier one had its address or its name, perhaps as an alias. */
static int take_line(struct host_list *list, char *line, struct seen_words *seen)
{
    line_tidy(line);
    char *address = line_next_word(&line), *name = line_next_word(&line);

    if (!address || (name && is_boilerplate(address, name)))
        return 0;
    if (!names_is_address(address))
        return fail(EINVAL,
                    "\"%.80s\" is not an address, though other lines are an address and its names, "
                    "as in /etc/hosts: give all lines one form, or start this one with #",
                    address);
    bool is_known = note_word(seen, address);
    if (!name)
        return is_known ? 0 : entries_add(list, address);
    is_known |= note_word(seen, name);
    for (const char *alias; (alias = line_next_word(&line));)
        note_word(seen, alias);
    int rc = note_address(seen, name, address);
    return rc < 0 || is_known ? rc : entries_add(list, name);
}

int etc_hosts_read(struct host_list *list, struct lines *lines)
{
    struct seen_words seen = {0};
    size_t first = list->count;
    int rc = 0;

    for (char *line; rc == 0 && (line = lines_next(lines));)
        rc = take_line(list, line, &seen);
    string_set_free(&seen.set);
    free(seen.names.all);
    return rc < 0 ? rc : entries_finish(list, first);
}
