/* The text of `check`: the ranks, then the paths by kind with their reasons. */
#include "report/report.h"

#include "report/terminal.h"
#include "units.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { HOSTS_NAMED = 4, REASONS_SHOWN = 3 };

/* The array that `groups` holds under `name`, made if need be. */
static json_t *group(json_t *groups, const char *name)
{
    if (!json_object_get(groups, name))
        json_object_set_new_nocheck(groups, name, json_array());
    return json_object_get(groups, name);
}

static void print_ranks(const json_t *ranks)
{
    json_t *hosts = json_object(), *states = json_object(), *each;
    const char *name;
    size_t index;

    json_array_foreach(ranks, index, each) {
        if (*field_text(each, "host"))
            group(hosts, field_text(each, "host"));
        json_array_append(group(states, field_text(each, "state")), json_object_get(each, "rank"));
    }
    long count = (long)json_array_size(ranks), host_count = (long)json_object_size(hosts);
    print(COLOUR_BOLD, "Ranks: ");
    print(COLOUR_NONE, "%ld on %ld host%s", count, host_count, plural(host_count));
    index = 0;
    json_object_foreach(hosts, name, each)
        if (host_count <= HOSTS_NAMED)
            print(COLOUR_NONE, "%s%s", index++ ? ", " : " (", name);
    print(COLOUR_NONE, "%s", index ? ")" : "");
    json_object_foreach(states, name, each)
        if (strcmp(name, "ok") != 0)
            print(COLOUR_BAD, "; %s %s", show_ranks(each).text, name);
    putchar('\n');
    json_decref(hosts);
    json_decref(states);
}

/* Reasons that differ only in ranks, pids, addresses or namespace ids are one reason. */
static char *without_numbers(const char *reason)
{
    char *shape = new_text("%s", reason), *to = shape;

    for (; *reason; reason++)
        if (!isdigit((unsigned char)*reason))
            *to++ = *reason;
    *to = '\0';
    return shape;
}

static void print_reasons(const json_t *paths)
{
    json_t *reasons = json_object(), *each;
    const char *name;
    size_t index;

    json_array_foreach(paths, index, each) {
        char *shape = without_numbers(field_text(each, "reason"));
        json_array_append(group(reasons, shape), each);
        free(shape);
    }
    index = 0;
    json_object_foreach(reasons, name, each) {
        const json_t *first = json_array_get(each, 0);
        if (index++ >= REASONS_SHOWN)
            continue;
        print(COLOUR_NONE, "    %.0f -> %.0f", field_number(first, "from"),
              field_number(first, "to"));
        if (json_array_size(each) > 1)
            print(COLOUR_NONE, " and %zu more", json_array_size(each) - 1);
        print(COLOUR_NONE, ": %s\n", field_text(first, "reason"));
    }
    if (index > REASONS_SHOWN)
        print(COLOUR_NONE, "    and %zu more: --json and --csv list every path\n",
              index - REASONS_SHOWN);
    json_decref(reasons);
}

static void print_check(const json_t *root)
{
    const json_t *results = json_object_get(root, "results");
    const json_t *sizes = json_object_get(root, "sizes");
    json_t *kinds = json_object(), *each;
    const char *name;
    size_t index, good = 0;

    print_ranks(json_object_get(root, "ranks"));
    json_array_foreach(results, index, each) {
        if (!json_is_true(json_object_get(each, "ok")))
            continue;
        char *kind = new_text("%s (%s)", field_text(each, "transport"), field_text(each, "method"));
        json_array_append(group(kinds, kind), each);
        free(kind);
        good++;
    }
    print(COLOUR_BOLD, "Paths: ");
    print(COLOUR_NONE, "%zu of %zu verified", good, json_array_size(results));
    json_array_foreach(sizes, index, each)
        print(COLOUR_NONE, "%s%s", index ? ", " : " with messages of ",
              show_size((size_t)json_integer_value(each)).text);
    putchar('\n');
    json_object_foreach(kinds, name, each) {
        print(COLOUR_NONE, "  %zu over %s\n", json_array_size(each), name);
        print_reasons(each);
    }
    json_decref(kinds);
}

const struct layout check_layout = {print_check, "results",
                                    (const char *const[]){"from", "to", "ok", "transport", "method",
                                                          "reason", "from_host", "to_host", NULL}};
