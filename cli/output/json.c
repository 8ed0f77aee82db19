/* A result as JSON, with one line for each entry of an array: easy to read and grep at any size. */
#include "output/formats.h"

#include "output/entry.h"

#include <string.h>

enum { FLAGS = JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(9) };

/* In one piece, since jansson would call fwrite for every token. */
static void write_entry(FILE *file, const json_t *entry, size_t index)
{
    char text[1024];
    size_t length = json_dumpb(entry, text, sizeof text, FLAGS);

    fputs(index ? ",\n    " : "[\n    ", file);
    if (length <= sizeof text)
        fwrite(text, 1, length, file);
    else
        json_dumpf(entry, file, FLAGS);
}

static void write_value(FILE *file, const json_t *value)
{
    size_t count = json_array_size(value);

    for (size_t i = 0; i < count; i++)
        write_entry(file, json_array_get(value, i), i);
    if (count)
        fputs("\n  ]", file);
    else
        json_dumpf(value, file, FLAGS);
}

static void write_pairs(FILE *file, const struct report *report, bool abridged)
{
    const struct pairs *pairs = report->pairs;
    size_t count = 0;

    for (const struct pair *pair = pairs->all; pair < pairs->all + pairs->count; pair++) {
        if (pair->outcome == UNTESTED || (abridged && !pair_is_suspect(pair)))
            continue;
        json_t *entry = entry_write(pairs, pair, report->layout->measures_pairs);
        write_entry(file, entry, count++);
        json_decref(entry);
    }
    fputs(count ? "\n  ]" : "[]", file);
}

void json_write(FILE *file, const struct report *report, enum abridge abridge)
{
    bool large = json_array_size(report->ranks) > ABRIDGE_ABOVE_RANKS;
    bool abridged = report_is_abridged(report) || abridge == ABRIDGE_ALWAYS ||
                    (abridge == ABRIDGE_IF_LARGE && large);
    const char *name, *before = "{";
    json_t *value;

    json_object_foreach(report->root, name, value) {
        if (value == report->results || (report->pairs && strcmp(name, "abridged") == 0))
            continue;
        json_t *key = json_string(name);
        fprintf(file, "%s\n  ", before);
        json_dumpf(key, file, FLAGS);
        json_decref(key);
        fputs(": ", file);
        write_value(file, value);
        before = ",";
    }
    if (report->pairs)
        fprintf(file, ",\n  \"abridged\": %s", abridged ? "true" : "false");
    fputs(",\n  \"results\": ", file);
    if (report->pairs)
        write_pairs(file, report, abridged);
    else
        write_value(file, report->results);
    fputs("\n}\n", file);
}
