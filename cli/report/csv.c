/* A result's rows as CSV. */
#include "report/report.h"

#include "report/terminal.h"

#include <stdlib.h>
#include <string.h>

static void write_text(FILE *file, const char *raw)
{
    char *text = new_text("%s", raw);

    terminal_defuse(text);
    /* A spreadsheet would run these as formulas. */
    char first = text[strspn(text, " ")];
    bool formula = first && strchr("=+-@", first);
    bool quoted = strpbrk(text, ",;\"");
    fprintf(file, "%s%s", quoted ? "\"" : "", formula ? "'" : "");
    for (const char *each = text; *each; each++) {
        if (*each == '"')
            fputc('"', file);
        fputc(*each, file);
    }
    fputs(quoted ? "\"" : "", file);
    free(text);
}

static void write_cell(FILE *file, const json_t *root, const json_t *row, const char *column)
{
    const json_t *value = json_object_get(row, column);

    if (strcmp(column, "from_host") == 0)
        write_text(file, report_host(root, (int)field_number(row, "from")));
    else if (strcmp(column, "to_host") == 0)
        write_text(file, report_host(root, (int)field_number(row, "to")));
    else if (json_is_string(value))
        write_text(file, json_string_value(value));
    else if (value && !json_is_null(value))
        json_dumpf(value, file, JSON_ENCODE_ANY | JSON_REAL_PRECISION(12));
}

void csv_write(FILE *file, const json_t *root, const struct layout *layout)
{
    const json_t *rows = json_object_get(root, layout->rows), *row;
    size_t index;

    for (const char *const *column = layout->columns; *column; column++)
        fprintf(file, "%s%c", *column, column[1] ? ',' : '\n');
    json_array_foreach(rows, index, row) {
        for (const char *const *column = layout->columns; *column; column++) {
            write_cell(file, root, row, *column);
            fputc(column[1] ? ',' : '\n', file);
        }
    }
}
