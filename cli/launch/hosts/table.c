/* Tables of hosts with a header, as a spreadsheet saves them or sinfo prints them. */
#include "launch/hosts/cells.h"
#include "launch/hosts/entries.h"
#include "launch/hosts/formats.h"
#include "launch/hosts/header.h"
#include "launch/hosts/names.h"

#include "util/error.h"

#include <ctype.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct row {
    char *cells[COLUMNS]; /* NULL for one that is missing or empty */
    int width, filled;    /* cells: up to the last that is not empty, and all that are not */
    const char *first, *second;
    bool has_zero;
};

bool table_detect(struct lines lines)
{
    return header_find(lines, &(struct header){0});
}

/* Whether a line that starts with `word` may be one of a host file. */
static bool may_be_host(const char *word, char *rest, const struct header *header)
{
    const char *next = line_next_word(&rest);

    if (names_is_address(word) || names_are_alike(word, header->first.text))
        return true;
    if (!isalpha((unsigned char)*word) || word[strlen(word) - 1] == ':' ||
        names_is_title_word(word))
        return false;
    return !next || strchr(next, '=') || names_is_number(next);
}

/* A title is skipped, but a host must not be. */
static int check_title(char *line, const struct header *header)
{
    line_tidy(line);
    const char *word = line_next_word(&line);

    if (!word || !may_be_host(word, line, header))
        return 0;
    return fail(EINVAL,
                "\"%.80s\" may be a host, but line %d below it is a header: put the header first, "
                "or start one of those lines with #",
                word, header->line);
}

static int cut_row(char *line, struct lines *lines, const struct header *header, struct row *row)
{
    struct cells cells = {line, header->separator, .lines = lines};
    int number = lines->number, place = 0;

    for (char *cell; (cell = cells_next(&cells)); place++) {
        if (!*cell)
            continue;
        row->width = place + 1;
        row->second = row->filled == 1 ? cell : row->second;
        row->first = row->filled++ ? row->first : cell;
        row->has_zero |= strcmp(cell, "0") == 0;
        for (int column = 0; column < COLUMNS; column++)
            if (header->places[column] == place)
                row->cells[column] = cell;
    }
    if (!cells.unclosed)
        return 0;
    lines->number = number;
    return fail(EINVAL, "a quote opens here and never closes: close or remove it");
}

/* The header once more, a sum, or a partition of Slurm that has no nodes. */
static bool holds_no_host(const struct row *row, const struct header *header)
{
    const char *host = row->cells[COLUMN_HOST];

    if (!row->filled || (host && strcmp(host, header->label.text) == 0))
        return true;
    if (header->from_sinfo)
        return !host && row->has_zero;
    return strcasecmp(row->first, "total") == 0 || strcasecmp(row->first, "totals") == 0;
}

/* A separator within a cell, or an empty cell between blanks, moves the cells after it. */
static bool may_have_shifted(const struct row *row, const struct header *header)
{
    bool reads_only_first = true;

    for (int column = 0; column < COLUMNS; column++)
        reads_only_first &= header->places[column] <= 0;
    if (header->separator != ALIGNED && (header->separator != '\t' || !reads_only_first))
        return row->width > header->width;
    if (!reads_only_first)
        return row->width != header->width;
    /* The header may be a title such as "Hosts to test", above rows of several hosts. */
    return header->separator == ALIGNED && row->second && names_are_alike(row->first, row->second);
}

static int check_row(const struct row *row, const struct header *header)
{
    const char *host = row->cells[COLUMN_HOST];

    if (may_have_shifted(row, header))
        return fail(EINVAL,
                    "this row of %d cells does not fit the %d columns of the header on line %d: "
                    "give it one cell for each, or keep only the hosts' column",
                    row->width, header->width, header->line);
    if (!host)
        return fail(EINVAL, "this row has nothing under \"%s\": fill that in, or remove the row",
                    header->label.text);
    if (row->filled == 1 && header->separator != ALIGNED && names_is_title_word(host) &&
        !names_is_title_word(header->first.text))
        return fail(EINVAL,
                    "\"%.80s\" may be a title, and not a host: remove the row. If it is a host, "
                    "fill in another of its cells",
                    host);
    return 0;
}

/* Only Slurm puts several patterns in a cell. Elsewhere, what follows a comma may be a remark. */
static int take_hosts(struct host_list *list, char *cell, const struct header *header)
{
    int rc = 0;

    if (!header->from_sinfo)
        return entries_add(list, cell);
    for (char *word; rc == 0 && (word = line_next_word(&cell));)
        rc = entries_add(list, word);
    return rc;
}

/* A spreadsheet may write 2 as 2.0 or 2E+00. */
static int describe(struct host_list *list, size_t first, const char *attribute, const char *cell)
{
    char *end, whole[16];
    double number = strtod(cell, &end);

    if (*end || !strpbrk(cell, ".+") || !(number >= 0 && number <= INT_MAX) ||
        number != floor(number))
        return entries_describe(list, first, attribute, cell);
    snprintf(whole, sizeof whole, "%d", (int)number);
    return entries_describe(list, first, attribute, whole);
}

static int take_row(struct host_list *list, char *line, struct lines *lines,
                    const struct header *header)
{
    static const char *const attributes[COLUMNS] = {[COLUMN_SLOTS] = "slots",
                                                    [COLUMN_MAX_SLOTS] = "max_slots",
                                                    [COLUMN_USER] = "user",
                                                    [COLUMN_PORT] = "port"};
    size_t first = list->count;
    struct row row = {0};
    int rc = cut_row(line, lines, header, &row);

    if (rc < 0 || holds_no_host(&row, header) || (rc = check_row(&row, header)) < 0)
        return rc;
    rc = take_hosts(list, row.cells[COLUMN_HOST], header);
    for (int column = COLUMN_HOST + 1; rc == 0 && column < COLUMNS; column++)
        if (row.cells[column])
            rc = describe(list, first, attributes[column], row.cells[column]);
    return rc < 0 ? rc : entries_settle(list, first);
}

int table_read(struct host_list *list, struct lines *lines)
{
    size_t first = list->count;
    struct header header = {0};
    char *line;
    int rc = 0;

    header_find(*lines, &header);
    while (rc == 0 && (line = lines_next(lines)) && lines->number < header.line)
        rc = check_title(line, &header);
    if (rc == 0 && header.named == 1 && !header.from_sinfo)
        return hostfile_read(list, lines);
    while (rc == 0 && (line = lines_next(lines)))
        rc = take_row(list, line, lines, &header);
    /* A host has a row for each of its partitions or ports. Rows that give slots add up. */
    if (header.places[COLUMN_SLOTS] < 0)
        entries_drop_repeats(list, first);
    return rc;
}
