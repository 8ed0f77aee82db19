/* Reads a saved result, and checks all that its layout will rely on. Pairs are parsed one at a
 * time, since all of them as JSON objects would not fit in memory. */
#include "report/load.h"

#include "commands.h"
#include "hosts/plain_text.h"
#include "report/digest.h"
#include "report/entry.h"

#include "base/error.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* Bytes of a file; and of it, those that are not pairs, and so become JSON objects. */
enum { FILE_MAX = 1024 * MIB, OBJECTS_MAX = 64 * MIB };

struct reading {
    const char *name, *text, *at;
    const char *results; /* where that value starts */
    size_t objects;      /* bytes so far */
    json_t *root;
};

static int foreign(const struct reading *reading, const char *why)
{
    return fail(EINVAL, "%s is not a result that wireup saved with --json: %s", reading->name, why);
}

static int line_of(const struct reading *reading, const char *place)
{
    int line = 1;

    for (const char *each = reading->text; each < place; each++)
        line += *each == '\n';
    return line;
}

static int malformed(const struct reading *reading, const char *place, const char *why)
{
    if (!place[strspn(place, " \t\n")])
        return fail(EINVAL,
                    "%s is cut short: it ends at line %d, in the middle of its JSON. Copy it "
                    "again, or repeat the test",
                    reading->name, line_of(reading, place));
    return fail(EINVAL, "%s is not valid JSON: line %d: %s", reading->name, line_of(reading, place),
                why);
}

/* Skips white space, and then `mark` if that comes next. */
static bool take(struct reading *reading, char mark)
{
    reading->at += strspn(reading->at, " \t\n");
    if (*reading->at != mark)
        return false;
    reading->at += mark != '\0';
    return true;
}

/* Goes by quotes and brackets alone. */
static const char *end_of_value(const char *at)
{
    long depth = 0;

    if (!strchr("\"[{", *at))
        return at + strcspn(at, ",]} \t\n");
    for (bool quoted = false; *(at += strcspn(at, quoted ? "\"\\" : "\"[]{}"));) {
        char mark = *at++;
        if (quoted && mark == '\\' && *at)
            at++;
        else if (mark == '"')
            quoted = !quoted;
        else if (!quoted)
            depth += (mark == '[' || mark == '{') - (mark == ']' || mark == '}');
        if (!depth && !quoted)
            break;
    }
    return at;
}

static int take_value(struct reading *reading, json_t **value)
{
    const char *start = reading->at + strspn(reading->at, " \t\n"), *end = end_of_value(start);
    json_error_t error;

    *value = NULL;
    reading->objects += (size_t)(end - start);
    if (reading->objects > OBJECTS_MAX)
        return fail(EFBIG, "%s is too large: apart from its pairs, a result may have %d MiB",
                    reading->name, OBJECTS_MAX / MIB);
    *value = json_loadb(start, (size_t)(end - start), JSON_DECODE_ANY, &error);
    reading->at = end;
    return *value ? 0 : malformed(reading, *end ? start + error.position : end, error.text);
}

static int take_member(struct reading *reading)
{
    json_t *key, *value = NULL;
    int rc = take_value(reading, &key);
    const char *name = json_string_value(key);

    if (rc == 0 && (!name || !take(reading, ':'))) {
        rc = malformed(reading, reading->at, "a name and a colon should come here");
    } else if (rc == 0 && strcmp(name, "results") == 0 && take(reading, '[')) {
        reading->results = reading->at - 1;
        reading->at = end_of_value(reading->results);
        value = json_array();
    } else if (rc == 0) {
        rc = take_value(reading, &value);
    }
    if (rc == 0)
        json_object_set_new(reading->root, name, value);
    json_decref(key);
    return rc;
}

/* All but the entries of "results". */
static int take_root(struct reading *reading)
{
    int rc = 0;

    if (!take(reading, '{'))
        return foreign(reading, *reading->at ? "it does not start with {" : "it is empty");
    for (bool first = true; rc == 0 && !take(reading, '}'); first = false)
        rc = first || take(reading, ',')
                 ? take_member(reading)
                 : malformed(reading, reading->at, "a comma or } should come here");
    if (rc == 0 && !take(reading, '\0'))
        return malformed(reading, reading->at, "more follows the end of the result");
    return rc;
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
    if (!json_is_array(ranks) || !json_is_array(findings) || !reading->results ||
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

static int take_results(struct reading *reading, struct report *report)
{
    reading->at = reading->results + 1;
    for (bool first = true; !take(reading, ']'); first = false) {
        size_t objects = reading->objects;
        if (!first && !take(reading, ','))
            return malformed(reading, reading->at, "a comma or ] should come here");
        json_t *entry;
        int rc = take_value(reading, &entry);
        if (rc < 0)
            return rc;
        const char *fault = report->pairs ? entry_read(report->pairs, entry) : figures_fault(entry);
        if (report->pairs)
            reading->objects = objects;
        else
            json_array_append(report->results, entry);
        json_decref(entry);
        if (fault)
            return fail(EINVAL, "%s has a bad entry of \"results\" at line %d: %s", reading->name,
                        line_of(reading, reading->at), fault);
    }
    return 0;
}

static int check_rows(const struct reading *reading)
{
    const json_t *list, *row;
    const char *name, *fault;
    size_t index;

    json_object_foreach(reading->root, name, list) {
        /* The "from" and "to" of a finding are lists. */
        if (strcmp(name, "findings") == 0)
            continue;
        json_array_foreach(list, index, row)
            if (json_is_object(row) && (fault = figures_fault(row)))
                return fail(EINVAL, "%s has a bad entry of \"%s\": %s", reading->name, name, fault);
    }
    return 0;
}

static int fill(struct reading *reading, struct report *report)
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
    struct reading reading = {.name = name, .text = text, .at = text, .root = json_object()};
    int rc;

    if ((rc = take_root(&reading)) == 0 && (rc = check_root(&reading)) == 0 &&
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
