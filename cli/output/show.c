/* The pieces of text that several commands share. */
#include "output/show.h"

#include "common/terminal.h"

#include <string.h>

enum { HOSTS_NAMED = 4, COUNTERS_SHOWN = 12 };

void print_titles(const struct column *columns)
{
    for (; columns->title; columns++)
        print(COLOUR_NONE, " %*s", columns->width, columns->title);
    putchar('\n');
}

void print_figures(const json_t *row, const struct column *columns, enum colour colour)
{
    for (; columns->title; columns++)
        print(colour, " %*s", columns->width,
              show_figure(row, columns->field, columns->unit, columns->decimals).text);
    putchar('\n');
}

/* The array that `groups` holds under `name`, made if need be. */
static json_t *group(json_t *groups, const char *name)
{
    if (!json_object_get(groups, name))
        json_object_set_new_nocheck(groups, name, json_array());
    return json_object_get(groups, name);
}

void print_ranks(const json_t *root)
{
    const json_t *ranks = json_object_get(root, "ranks");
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

struct words show_path(const json_t *root, const json_t *path)
{
    const json_t *rails = json_object_get(root, "rails");
    const char *rail = json_string_value(json_array_get(rails, (size_t)field_number(path, "rail")));
    const char *method = field_text(path, "method");
    bool names_rail = rail && strcmp(rail, method) != 0;
    struct words words;

    snprintf(words.text, sizeof words.text, "%.0f over %s%s%s%s%s%s", field_number(path, "pairs"),
             field_text(path, "transport"), *method ? " (" : "", method, *method ? ")" : "",
             names_rail ? " on " : "", names_rail ? rail : "");
    return words;
}

double count_working(const json_t *root)
{
    const json_t *path;
    double count = 0;
    size_t index;

    json_array_foreach(json_object_get(root, "paths"), index, path)
        count += field_number(path, "pairs");
    return count;
}

static void print_counters(const json_t *counters)
{
    const json_t *counter;
    size_t index;

    if (json_array_size(counters))
        print(COLOUR_BOLD, "Counters of errors and drops that rose during the test:\n");
    json_array_foreach(counters, index, counter)
        if (index < COUNTERS_SHOWN)
            print(COLOUR_NONE, "  %s %s: %s +%.0f\n", field_text(counter, "host"),
                  field_text(counter, "device"), field_text(counter, "name"),
                  field_number(counter, "increase"));
    if (index > COUNTERS_SHOWN)
        print(COLOUR_NONE, "  and %zu more, which --json and --html list\n",
              index - COUNTERS_SHOWN);
}

static void print_findings(const struct report *report)
{
    const char *advised = "";
    const json_t *finding;
    size_t index;

    putchar('\n');
    json_array_foreach(report->findings, index, finding) {
        const char *advice = field_text(finding, "advice");
        print(finding_is_fault(finding) ? COLOUR_BAD : COLOUR_NOTE,
              "%s: ", field_text(finding, "kind"));
        print(COLOUR_NONE, "%s\n", field_text(finding, "text"));
        if (*advice && strcmp(advice, advised) != 0)
            print(COLOUR_NONE, "  %s\n", advice);
        advised = advice;
    }
    if (report->status == STATUS_OK)
        print(COLOUR_GOOD, "No fault found.\n");
}

void print_conclusion(const struct report *report)
{
    const json_t *counters = json_object_get(report->root, "counters");
    const json_t *baseline = json_object_get(report->root, "baseline");

    if (json_array_size(counters) || baseline)
        putchar('\n');
    print_counters(counters);
    if (baseline)
        print(field_number(baseline, "worse") > 0 ? COLOUR_BAD : COLOUR_NONE, "Since %s: %s\n",
              field_text(baseline, "file"),
              field_number(baseline, "worse") > 0 ? "some things got worse" : "nothing got worse");
    if (report->retold && report_is_abridged(report))
        print(COLOUR_NOTE, "%s\n", ABRIDGED_NOTICE);
    print_findings(report);
}
