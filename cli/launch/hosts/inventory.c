/* Ansible inventories in INI form. All hosts count once, whatever their groups. */
#include "launch/hosts/entries.h"
#include "launch/hosts/formats.h"
#include "launch/hosts/names.h"

#include "util/error.h"

#include <ctype.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

enum section { NO_SECTION, HOSTS, VARS, CHILDREN };
enum { NESTING_MAX = 32 };

/* A host or a group is a JSON object: the variables that matter here, and the set of its "groups".
 * A host also has its "name" and "line". */
struct inventory {
    json_t *hosts, *groups; /* by name */
    enum section section;
    char *group;       /* the section's, or NULL */
    json_t *variables; /* of the line in hand */
    size_t mentions;
};

static json_t *member(json_t *object, const char *name)
{
    if (!json_object_get(object, name))
        json_object_set_new_nocheck(object, name, json_object());
    return json_object_get(object, name);
}

/* "[GROUP]", "[GROUP:vars]" or "[GROUP:children]", as against a range or an IPv6 address. */
static enum section section_of(const char *line)
{
    const char *start = line + strspn(line, BLANKS), *suffix = start + strcspn(start, ":]");

    if (*start != '[' || !(isalpha((unsigned char)start[1]) || start[1] == '_'))
        return NO_SECTION;
    if (strncasecmp(suffix, ":vars]", strlen(":vars]")) == 0)
        return VARS;
    if (strncasecmp(suffix, ":children]", strlen(":children]")) == 0)
        return CHILDREN;
    return *suffix == ']' ? HOSTS : NO_SECTION;
}

static bool is_yaml(const char *line)
{
    return strncmp(line, "all:", strlen("all:")) == 0 && strchr(BLANKS, line[strlen("all:")]);
}

static bool is_ansible_line(const char *line)
{
    size_t length = strcspn(line, "#");

    return section_of(line) || is_yaml(line) ||
           (memmem(line, length, "ansible_", strlen("ansible_")) && memchr(line, '=', length));
}

bool inventory_detect(struct lines lines)
{
    return lines_any(lines, is_ansible_line);
}

/* Cuts the next word from *text as a shell would, or returns NULL. */
static char *next_quoted_word(char **text)
{
    char *word = *text + strspn(*text, BLANKS), *from = word, *to = word;

    for (char quote = 0; *from && (quote || !strchr(BLANKS, *from)); from++) {
        if (quote ? *from == quote : *from == '"' || *from == '\'')
            quote = (char)(quote ? 0 : *from);
        else
            *to++ = *from;
    }
    *text = *from ? from + 1 : from;
    *to = '\0';
    return from > word ? word : NULL;
}

static int take_variable(json_t *variables, char *word)
{
    static const char *const meanings[][2] = {{"ansible_host", "host"},
                                              {"ansible_ssh_host", "host"},
                                              {"ansible_user", "user"},
                                              {"ansible_ssh_user", "user"},
                                              {"ansible_port", "port"},
                                              {"ansible_ssh_port", "port"},
                                              {"ansible_connection", "connection"},
                                              {"slots", "slots"}};
    const char *name = strsep(&word, "=");

    if (!word)
        return fail(EINVAL,
                    "\"%.80s\" is not NAME=VALUE: in an Ansible inventory, put each host on its "
                    "own line, below a [group]",
                    name);
    for (size_t i = 0; i < COUNT_OF(meanings); i++) {
        if (strcasecmp(name, meanings[i][0]) == 0) {
            json_object_set_new(variables, meanings[i][1], json_string_nocheck(word));
            return names_check_length(word);
        }
    }
    return 0;
}

static void join_group(const struct inventory *inventory, json_t *host_or_group)
{
    if (inventory->group)
        member(member(host_or_group, "groups"), inventory->group);
}

static void take_host(void *arg, const char *name)
{
    const struct inventory *inventory = arg;
    json_t *host = member(inventory->hosts, names_canonical(name).text);

    if (!json_object_get(host, "name"))
        json_object_set_new(host, "name", json_string(name));
    json_object_update(host, inventory->variables);
    join_group(inventory, host);
}

/* "PATTERN[:PORT] NAME=VALUE..." */
static int take_hosts(struct inventory *inventory, char *pattern, char *rest, int line)
{
    char *port;
    int rc = names_cut_suffix(&pattern, &port);

    json_object_clear(inventory->variables);
    json_object_set_new(inventory->variables, "line", json_integer(line));
    if (port)
        json_object_set_new(inventory->variables, "port", json_string_nocheck(port));
    for (char *word; rc == 0 && (word = next_quoted_word(&rest));)
        rc = take_variable(inventory->variables, word);
    long count = rc < 0 ? rc : names_expand(pattern, inventory->mentions, take_host, inventory);
    if (count < 0)
        return (int)count;
    inventory->mentions += (size_t)count;
    return 0;
}

static int take_line(struct inventory *inventory, char *line, int number)
{
    if (is_yaml(line))
        return fail(EINVAL, "this is an Ansible inventory in YAML: give the output of "
                            "ansible all --list-hosts instead");
    if (section_of(line)) {
        const char *name = strchr(line, '[') + 1;
        inventory->section = section_of(line);
        free(inventory->group);
        inventory->group = new_text("%.*s", (int)strcspn(name, ":]"), name);
        return names_check_length(inventory->group);
    }
    line_tidy(line);
    char *word = next_quoted_word(&line);
    if (!word || *word == ';')
        return 0;
    if (inventory->section == VARS)
        return take_variable(member(inventory->groups, inventory->group), word);
    if (inventory->section != CHILDREN)
        return take_hosts(inventory, word, line, number);
    join_group(inventory, member(inventory->groups, word));
    return 0;
}

/* Gives a host or group the value that its groups have for `name`, or null, unless it has one. */
static int inherit(const struct inventory *inventory, json_t *heir, const char *name, int depth)
{
    json_t *found = json_null(), *unused;
    const char *group_name;

    if (json_object_get(heir, name))
        return 0;
    if (depth > NESTING_MAX)
        return fail(EINVAL,
                    "this host's groups contain each other, or nest over %d deep: check "
                    "the [GROUP:children] sections",
                    NESTING_MAX);
    json_object_foreach(json_object_get(heir, "groups"), group_name, unused) {
        if (strcmp(group_name, "all") == 0) /* yields to every other group */
            continue;
        json_t *group = member(inventory->groups, group_name);
        int rc = inherit(inventory, group, name, depth + 1);
        if (rc < 0)
            return rc;
        json_t *value = json_object_get(group, name);
        if (json_is_string(found) && json_is_string(value) && !json_equal(found, value))
            return fail(EINVAL,
                        "this host's groups give it both %.40s and %.40s as its %s: set "
                        "the right one on this line",
                        json_string_value(found), json_string_value(value), name);
        found = json_is_string(value) ? value : found;
    }
    json_object_set(heir, name, found);
    return 0;
}

/* *value is NULL if neither the host nor any of its groups sets it. */
static int look_up(const struct inventory *inventory, json_t *host, const char *name,
                   const char **value)
{
    int rc = inherit(inventory, host, name, 0);

    if (!(*value = json_string_value(json_object_get(host, name))))
        *value = json_string_value(json_object_get(member(inventory->groups, "all"), name));
    return rc;
}

static int add_host(struct host_list *list, const struct inventory *inventory, json_t *host)
{
    static const char *const attributes[] = {"slots", "user", "port"};
    const char *address, *connection, *value;
    size_t first = list->count;
    int rc;

    if ((rc = look_up(inventory, host, "host", &address)) < 0 ||
        (rc = look_up(inventory, host, "connection", &connection)) < 0)
        return rc;
    bool is_local = connection && strcmp(connection, "local") == 0;
    char *name = new_text("%s", is_local  ? "localhost"
                                : address ? address
                                          : json_string_value(json_object_get(host, "name")));
    rc = entries_add(list, name);
    free(name);
    /* This host has no login, so only its slots matter. */
    for (size_t i = 0; rc == 0 && i < (is_local ? 1 : COUNT_OF(attributes)); i++)
        if ((rc = look_up(inventory, host, attributes[i], &value)) == 0 && value)
            rc = entries_describe(list, first, attributes[i], value);
    return rc < 0 ? rc : entries_settle(list, first);
}

int inventory_read(struct host_list *list, struct lines *lines)
{
    struct inventory inventory = {json_object(), json_object(), .variables = json_object()};
    size_t first = list->count;
    int rc = 0;

    for (char *line; rc == 0 && (line = lines_next(lines));)
        rc = take_line(&inventory, line, lines->number);
    for (void *at = json_object_iter(inventory.hosts); rc == 0 && at;
         at = json_object_iter_next(inventory.hosts, at)) {
        json_t *host = json_object_iter_value(at);
        lines->number = (int)json_integer_value(json_object_get(host, "line"));
        rc = add_host(list, &inventory, host);
    }
    entries_drop_repeats(list, first);
    json_decref(inventory.hosts);
    json_decref(inventory.groups);
    json_decref(inventory.variables);
    free(inventory.group);
    return rc;
}
