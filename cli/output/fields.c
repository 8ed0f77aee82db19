/* Makes, reads and checks the fields of a result. */
#include "output/report.h"

#include "common/terminal.h"

#include "util/text.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>

json_t *report_string(const char *text)
{
    json_t *string = text ? json_string(text) : json_null();

    if (!string) { /* it is not UTF-8 */
        char *copy = new_text("%s", text);
        terminal_sanitize(copy);
        string = json_string(copy);
        free(copy);
    }
    return string;
}

const char *field_text(const json_t *object, const char *name)
{
    const char *text = json_string_value(json_object_get(object, name));

    return text ? text : "";
}

double field_number(const json_t *object, const char *name)
{
    return json_number_value(json_object_get(object, name));
}

const char *report_host(const json_t *root, int rank)
{
    return field_text(json_array_get(json_object_get(root, "ranks"), (size_t)rank), "host");
}

bool report_is_abridged(const struct report *report)
{
    return json_is_true(json_object_get(report->root, "abridged"));
}

bool finding_is_fault(const json_t *finding)
{
    return !json_is_false(json_object_get(finding, "fault"));
}

bool is_count(const json_t *value, double limit)
{
    double number = json_number_value(value);

    return json_is_number(value) && number >= 0 && number < limit && number == floor(number);
}

const char *figures_fault(const json_t *row)
{
    static const struct {
        const char *name;
        double limit;
        const char *fault;
    } fields[] = {{"from", INT_MAX, "its \"from\" is not a rank"},
                  {"to", INT_MAX, "its \"to\" is not a rank"},
                  {"rail", RAILS_MAX, "its \"rail\" is not one of the rails"},
                  {"size", 0x1p60, "its \"size\" is not a number of bytes"},
                  {"bytes_per_s", INFINITY, "its \"bytes_per_s\" is not a rate"},
                  {"median_us", INFINITY, "its \"median_us\" is not a time"}};

    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        const json_t *value = json_object_get(row, fields[i].name);
        double number = json_is_number(value) ? json_number_value(value) : -1;
        if (value && !json_is_null(value) && (number < 0 || number >= fields[i].limit))
            return fields[i].fault;
    }
    return json_is_object(row) ? NULL : "it is not an object";
}

json_t *marked_ranks(const bool *marks, int count)
{
    json_t *ranks = json_array();

    for (int rank = 0; rank < count; rank++)
        if (marks[rank])
            json_array_append_new(ranks, json_integer(rank));
    return ranks;
}

struct words show_figure(const json_t *row, const char *field, double unit, int decimals)
{
    struct words words = {"-"};

    if (json_is_number(json_object_get(row, field)))
        snprintf(words.text, sizeof words.text, "%.*f", decimals, field_number(row, field) / unit);
    return words;
}

static bool is_marked(const void *marks, int rank)
{
    return ((const bool *)marks)[rank];
}

struct words show_ranks(const json_t *ranks)
{
    size_t count = json_array_size(ranks);
    struct words words;
    int end = 0;

    for (size_t i = 0; i < count; i++)
        end = (int)fmax(end, json_number_value(json_array_get(ranks, i)) + 1);
    bool *marks = allocate((size_t)end, sizeof *marks);
    for (size_t i = 0; i < count; i++)
        marks[(int)json_number_value(json_array_get(ranks, i))] = true;
    snprintf(words.text, sizeof words, "rank%s ", plural((long)count));
    text_append_ranks(words.text, sizeof words, end, is_marked, marks);
    free(marks);
    return words;
}
