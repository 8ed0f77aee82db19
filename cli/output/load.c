/* Reads a saved result, and checks all that its layout will rely on. */
#include "output/json.h"

#include "analyze/matrix.h"
#include "launch/hosts/plain_text.h"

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

static int refuse_foreign(const struct reading *reading, const char *why)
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
        return refuse_foreign(reading, first ? "it does not start with {" : "it is empty");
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
    double format = json_number_value(json_object_get(root, "format"));
    size_t index;

    if (format > RESULT_FORMAT && json_object_get(root, "command"))
        return fail(EPROTONOSUPPORT,
                    "%s has format %g, and this wireup reads format %d: use a newer one",
                    reading->name, format, RESULT_FORMAT);
    if (format != RESULT_FORMAT || !json_object_get(root, "command"))
        return refuse_foreign(reading, "it lacks \"format\": 1 or \"command\"");
    if (!json_is_array(ranks) || !json_is_array(findings) ||
        !json_is_array(json_object_get(root, "results")))
        return refuse_foreign(reading,
                              "it lacks one of the lists \"ranks\", \"findings\" and \"results\"");
    if (!json_is_boolean(json_object_get(root, "ok")))
        return refuse_foreign(reading, "its \"ok\" is neither true nor false");
    json_array_foreach(ranks, index, each)
        if (json_number_value(json_object_get(each, "rank")) != (double)index ||
            !json_is_object(each))
            return refuse_foreign(reading, "its \"ranks\" do not count up from 0");
    json_array_foreach(findings, index, each)
        if (!lists_ranks(json_object_get(each, "ranks"), json_array_size(ranks)))
            return refuse_foreign(reading, "a finding's \"ranks\" are not among its ranks");
    if (json_array_size(json_object_get(root, "rails")) > RAILS_MAX)
        return refuse_foreign(reading, "it has too many \"rails\"");
    return 0;
}

/* What is wrong with a row's numbers, or NULL. */
static const char *check_row(const json_t *row)
{
    static const struct {
        const char *name;
        double limit;
        const char *fault;
    } numbers[] = {{"from", INT_MAX, "its \"from\" is not a rank"},
                   {"to", INT_MAX, "its \"to\" is not a rank"},
                   {"rail", RAILS_MAX, "its \"rail\" is not one of the rails"},
                   {"size", 0x1p60, "its \"size\" is not a number of bytes"},
                   {"bytes_per_s", INFINITY, "its \"bytes_per_s\" is not a rate"},
                   {"median_us", INFINITY, "its \"median_us\" is not a time"}};

    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        const json_t *value = json_object_get(row, numbers[i].name);
        double number = json_is_number(value) ? json_number_value(value) : -1;
        if (value && !json_is_null(value) && (number < 0 || number >= numbers[i].limit))
            return numbers[i].fault;
    }
    return json_is_object(row) ? NULL : "it is not an object";
}

static int refuse_row(const struct reading *reading, const char *list, size_t index,
                      const char *fault)
{
    return fail(EINVAL, "%s has a bad entry of \"%s\", number %zu: %s", reading->name, list,
                index + 1, fault);
}

static int check_rows(const struct reading *reading)
{
    const json_t *list, *row;
    const char *name, *fault;
    size_t index;

    json_object_foreach(reading->root, name, list) {
        if (strcmp(name, "findings") == 0) /* their "from" and "to" are lists */
            continue;
        json_array_foreach(list, index, row)
            if ((json_is_object(row) || strcmp(name, "results") == 0) && (fault = check_row(row)))
                return refuse_row(reading, name, index, fault);
    }
    return 0;
}

/* Without "node", ranks share a host if they share its name. */
static void find_nodes(const struct result *result, int *nodes)
{
    struct string_set hosts = {0};
    int *firsts = allocate(result->ranks.count, sizeof *firsts); /* by a host's number */

    for (int rank = 0; rank < (int)result->ranks.count; rank++) {
        const char *host = result_host(result, rank);
        int node = result->ranks.all[rank].node;
        if (string_set_find(&hosts, host) < 0)
            firsts[string_set_add(&hosts, host)] = rank;
        if (node < 0 || node > rank)
            node = *host ? firsts[string_set_find(&hosts, host)] : rank;
        nodes[rank] = nodes[node];
    }
    string_set_free(&hosts);
    free(firsts);
}

/* Moves the pairs from "results" to their table. */
static int take_pairs(const struct reading *reading, struct result *result)
{
    struct matrix_result *matrix = &result->matrix;
    json_t *entries = json_object_get(reading->root, "results"), *entry;
    const char *fault;
    size_t index;

    matrix->pairs =
        pairs_new((int)result->ranks.count, matrix->rails.count ? (int)matrix->rails.count : 1);
    matrix->pairs->saved = true;
    find_nodes(result, matrix->pairs->nodes);
    json_array_foreach(entries, index, entry)
        if ((fault = check_row(entry)) || (fault = pair_from_json(matrix->pairs, entry)))
            return refuse_row(reading, "results", index, fault);
    json_array_clear(entries);
    return 0;
}

static int fill(const struct reading *reading, struct result *result)
{
    struct matrix_result *matrix = &result->matrix;
    int rc = 0;

    result_from_json(result, reading->root);
    const struct layout *layout = layout_find(result->command);
    matrix->measured = layout && layout->pairs == MEASURED_PAIRS;
    /* A command that never ran may have any name, or none. */
    if (!layout && result->ranks.count)
        rc = fail(EPROTONOSUPPORT,
                  "%s is a result of \"%s\", which this wireup does not know: use a newer one",
                  reading->name, result->command ? result->command : "");
    else if (layout && layout->pairs)
        rc = take_pairs(reading, result);
    if (rc < 0 || (rc = check_rows(reading)) < 0) {
        result_free(result);
        return rc;
    }
    struct saved_result saved = {json_incref(reading->root), result_to_json(result)};
    result->saved = memcpy(allocate(1, sizeof saved), &saved, sizeof saved);
    if (matrix->pairs && !matrix->paths.all && !matrix->abridged)
        summarize_paths(result);
    return 0;
}

/* Consumes the parsed document. */
static int take_document(struct reading *reading, struct result *result)
{
    int rc = check_root(reading);

    if (rc == 0)
        rc = fill(reading, result);
    json_decref(reading->root);
    return rc;
}

int result_parse(struct result *result, const char *json, const char *name)
{
    struct reading reading = {.name = name};
    int rc = parse(&reading, json);

    return rc < 0 ? rc : take_document(&reading, result);
}

int result_load(struct result *result, const char *path)
{
    bool piped = strcmp(path, "-") == 0;
    struct reading reading = {.name = piped ? "standard input" : path};
    char *text;
    int rc = plain_text_read(piped ? "/dev/stdin" : path, FILE_MAX, &text);

    if (rc < 0)
        return rc;
    rc = parse(&reading, text);
    free(text); /* before the table of pairs takes its memory */
    return rc < 0 ? rc : take_document(&reading, result);
}
