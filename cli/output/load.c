/* Reads a saved result, and checks all that its layout will rely on. */
#include "output/load.h"

#include "commands.h"
#include "launch/hosts/plain_text.h"
#include "output/digest.h"
#include "output/entry.h"

#include "util/error.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define JSON_SPACE " \t\r\n"

enum { FILE_MAX = 1024 * MIB };

struct reading {
    const char *name; /* for error texts */
    json_t *root;
};

static int foreign(const struct reading *reading, const char *why)
{
    return fail(EINVAL, "%s is not a result that wireup saved with --json: %s", reading->name, why);
}

/* A cut in the middle of a number or a word makes a bad token, and no premature end. */
static bool is_cut_short(const char *text, const json_error_t *error)
{
    const char *rest = text + error->position;

    return json_error_code(error) == json_error_premature_end_of_input ||
           (!rest[strspn(rest, JSON_SPACE)] && rest[-1] != '}');
}

static int parse(struct reading *reading, const char *text)
{
    char first = text[strspn(text, JSON_SPACE)];
    json_error_t error;

    if (first != '{')
        return foreign(reading, first ? "it does not start with {" : "it is empty");
    errno = 0;
    if ((reading->root = json_loads(text, 0, &error)))
        return 0;
    if (errno == ENOMEM) /* jansson reports that as bad syntax, or not at all */
        return fail(ENOMEM,
                    "there is not enough memory to read %s. Use a host with more, or save the "
                    "result with --abridge",
                    reading->name);
    if (json_error_code(&error) == json_error_end_of_input_expected)
        return fail(EINVAL, "%s is not valid JSON: line %d: more follows the end of the result",
                    reading->name, error.line);
    if (is_cut_short(text, &error))
        return fail(EINVAL,
                    "%s is cut short: it ends at line %d, in the middle of its JSON. Copy it "
                    "again, or repeat the test",
                    reading->name, error.line);
    return fail(EINVAL, "%s is not valid JSON: line %d: %s", reading->name, error.line, error.text);
}

static bool lists_ranks(const json_t *list, size_t ranks)
{
    const json_t *rank;
    size_t index;

    json_array_foreach(list, index, rank)
        if (!is_count(rank, ranks ? (double)ranks : INT_MAX))
            return false;
    return json_is_array(list);
}

static int check_root(const struct reading *reading)
{
    const json_t *root = reading->root, *each;
    const json_t *ranks = json_object_get(root, "ranks");
    const json_t *findings = json_object_get(root, "findings");
    size_t index;

    if (field_number(root, "format") > REPORT_FORMAT && json_object_get(root, "command"))
        return fail(EPROTONOSUPPORT,
                    "%s has format %g, and this wireup reads format %d: use a newer one",
                    reading->name, field_number(root, "format"), REPORT_FORMAT);
    if (field_number(root, "format") != REPORT_FORMAT || !json_object_get(root, "command"))
        return foreign(reading, "it lacks \"format\": 1 or \"command\"");
    if (!json_is_array(ranks) || !json_is_array(findings) ||
        !json_is_array(json_object_get(root, "results")))
        return foreign(reading,
                       "it lacks one of the lists \"ranks\", \"findings\" and \"results\"");
    if (!json_is_boolean(json_object_get(root, "ok")))
        return foreign(reading, "its \"ok\" is neither true nor false");
    json_array_foreach(ranks, index, each)
        if (json_number_value(json_object_get(each, "rank")) != (double)index ||
            !json_is_object(each))
            return foreign(reading, "its \"ranks\" do not count up from 0");
    json_array_foreach(findings, index, each)
        if (!lists_ranks(json_object_get(each, "ranks"), json_array_size(ranks)))
            return foreign(reading, "a finding's \"ranks\" are not among its ranks");
    if (json_array_size(json_object_get(root, "rails")) > RAILS_MAX)
        return foreign(reading, "it has too many \"rails\"");
    return 0;
}

/* Without "node", ranks share a host if they share its name. */
static struct pairs *open_pairs(const json_t *root)
{
    const json_t *ranks = json_object_get(root, "ranks"), *rank;
    int rails = (int)json_array_size(json_object_get(root, "rails"));
    struct pairs *pairs = pairs_new((int)json_array_size(ranks), rails ? rails : 1);
    json_t *firsts = json_object();
    size_t index;

    json_array_foreach(ranks, index, rank) {
        const char *host = field_text(rank, "host");
        const json_t *node = json_object_get(rank, "node");
        if (*host && !json_object_get(firsts, host))
            json_object_set_new(firsts, host, json_integer((json_int_t)index));
        if (!is_count(node, (double)index + 1))
            node = json_object_get(firsts, host);
        if (node)
            pairs->nodes[index] = pairs->nodes[(int)json_number_value(node)];
    }
    json_decref(firsts);
    pairs->saved = true;
    return pairs;
}

/* Pairs move from "results" to their table. */
static int take_results(const struct reading *reading, struct report *report)
{
    json_t *entry;
    size_t index;

    json_array_foreach(report->results, index, entry) {
        const char *fault = report->pairs ? entry_read(report->pairs, entry) : figures_fault(entry);
        if (fault)
            return fail(EINVAL, "%s has a bad entry of \"results\", number %zu: %s", reading->name,
                        index + 1, fault);
    }
    if (report->pairs)
        json_array_clear(report->results);
    return 0;
}

static int check_rows(const struct reading *reading)
{
    const json_t *list, *row;
    const char *name, *fault;
    size_t index;

    json_object_foreach(reading->root, name, list) {
        /* The "from" and "to" of a finding are lists, and take_results checks the results. */
        if (strcmp(name, "findings") == 0 || strcmp(name, "results") == 0)
            continue;
        json_array_foreach(list, index, row)
            if (json_is_object(row) && (fault = figures_fault(row)))
                return fail(EINVAL, "%s has a bad entry of \"%s\": %s", reading->name, name, fault);
    }
    return 0;
}

static int fill(const struct reading *reading, struct report *report)
{
    const char *name = field_text(reading->root, "command");
    const struct command *command = command_find(name);

    /* A command that never ran may have any name, or none. */
    if (!command && json_array_size(json_object_get(reading->root, "ranks")))
        return fail(EPROTONOSUPPORT,
                    "%s is a result of \"%s\", which this wireup does not know: use a newer one",
                    reading->name, name);
    report_adopt(report, reading->root, command ? command->layout : NULL);
    if (report->layout && report->layout->print_pairs)
        report->pairs = open_pairs(report->root);
    int rc = take_results(reading, report);
    if (rc < 0)
        report_close(report);
    else if (report->pairs && !json_object_get(report->root, "paths") &&
             !report_is_abridged(report))
        digest_pairs(report);
    return rc;
}

int report_parse(struct report *report, const char *text, const char *name)
{
    struct reading reading = {.name = name};
    int rc;

    if ((rc = parse(&reading, text)) == 0 && (rc = check_root(&reading)) == 0 &&
        (rc = check_rows(&reading)) == 0)
        rc = fill(&reading, report);
    json_decref(reading.root);
    return rc;
}

int report_load(struct report *report, const char *path)
{
    bool piped = strcmp(path, "-") == 0;
    char *text;
    int rc = plain_text_read(piped ? "/dev/stdin" : path, FILE_MAX, &text);

    if (rc < 0)
        return rc;
    rc = report_parse(report, text, piped ? "standard input" : path);
    free(text);
    return rc;
}
