/* Finds the header of a table of hosts. */
#include "launch/hosts/header.h"

#include "launch/hosts/cells.h"
#include "launch/hosts/names.h"

#include "util/text.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { ROWS_TO_SEARCH = 32 };

/* Of the hosts' columns, the earliest here wins: sinfo has both NODELIST and NODES, a count. */
static const struct label {
    const char *text;
    enum column column;
    bool is_ambiguous; /* it may also be a host's name or role */
} labels[] = {
    {"hostname", COLUMN_HOST, false},
    {"hostnames", COLUMN_HOST, false},
    {"nodelist", COLUMN_HOST, false},
    {"nodename", COLUMN_HOST, false},
    {"servername", COLUMN_HOST, false},
    {"machinename", COLUMN_HOST, false},
    {"computername", COLUMN_HOST, false},
    {"host", COLUMN_HOST, false},
    {"hosts", COLUMN_HOST, false},
    {"hostlist", COLUMN_HOST, false},
    {"fqdn", COLUMN_HOST, false},
    {"dnsname", COLUMN_HOST, false},
    {"node", COLUMN_HOST, true},
    {"server", COLUMN_HOST, true},
    {"machine", COLUMN_HOST, true},
    {"name", COLUMN_HOST, false},
    {"nodeaddr", COLUMN_HOST, false},
    {"ipaddress", COLUMN_HOST, false},
    {"ip", COLUMN_HOST, false},
    {"address", COLUMN_HOST, false},
    {"nodes", COLUMN_HOST, true},
    {"servers", COLUMN_HOST, true},
    {"machines", COLUMN_HOST, true},
    {"slots", COLUMN_SLOTS, false},
    {"np", COLUMN_SLOTS, false},
    {"maxslots", COLUMN_MAX_SLOTS, false},
    /* In an inventory of a machine room, a mere "user" is an owner and a "port" a switch's. */
    {"sshuser", COLUMN_USER, false},
    {"sshport", COLUMN_PORT, false}};

/* "Host name", "host_name" and "Hosts (4):" all match. */
static const struct label *find_label(const char *cell)
{
    char text[16];
    size_t length = 0;

    for (; *cell && *cell != '(' && strcmp(cell, ":") != 0 && length < sizeof text - 1; cell++)
        if (!strchr(BLANKS "_-*", *cell))
            text[length++] = (char)tolower((unsigned char)*cell);
    text[length] = '\0';
    if (*cell == '(' && strpbrk(cell, "\t,;|"))
        return NULL;
    for (size_t i = 0; i < COUNT_OF(labels); i++)
        if (strcmp(text, labels[i].text) == 0)
            return &labels[i];
    return NULL;
}

/* What a row has that a header would not. */
struct doubts {
    bool has_value;        /* an address; or a number, where that cannot be a label */
    bool has_digits;       /* in any cell */
    bool starts_with_name; /* such as "n1" */
};

/* Returns the label of the hosts' column, or NULL. */
static const struct label *read_labels(char *row, struct header *header, struct doubts *doubts)
{
    struct cells cells = {.rest = row, .separator = header->separator};
    const struct label *host = NULL;

    for (int column = 0; column < COLUMNS; column++)
        header->places[column] = -1;
    for (const char *cell; (cell = cells_next(&cells)); header->width++) {
        const struct label *label = find_label(cell);
        bool has_digits = !label && strpbrk(cell, DIGITS);
        doubts->has_value |=
            names_is_address(cell) || (cells.separator == ALIGNED && names_is_number(cell));
        doubts->has_digits |= has_digits;
        doubts->starts_with_name |= has_digits && !header->named;
        header->named += *cell != '\0';
        if (!label || (label->column == COLUMN_HOST && host && host <= label))
            continue;
        header->places[label->column] = header->width;
        if (label->column == COLUMN_HOST) {
            host = label;
            text_copy(header->label.text, sizeof header->label, cell);
        }
    }
    return host;
}

static void read_first_host(const char *row, struct header *header)
{
    char *copy = new_text("%s", row);
    struct cells cells = {.rest = copy, .separator = header->separator};
    const char *cell = "";

    for (int place = 0; cell && place <= header->places[COLUMN_HOST]; place++)
        cell = cells_next(&cells);
    text_copy(header->first.text, sizeof header->first, cell ? cell : "");
    free(copy);
}

/* Whether a label such as "server" or "nodes" is meant as one here. */
static bool is_meant_as_label(const struct label *label, const struct header *header,
                              const struct doubts *doubts)
{
    if (!label->is_ambiguous || header->places[COLUMN_SLOTS] >= 0)
        return true;
    if (header->named == 1) /* hostfile.c asks about these two */
        return *header->first.text && strcmp(label->text, "server") != 0 &&
               strcmp(label->text, "machine") != 0;
    if (header->places[COLUMN_HOST] == 0 && !doubts->has_digits)
        return *header->first.text;
    return strpbrk(header->first.text, DIGITS ".");
}

/* 0 if the row is no header. A title can pass for one, so the row with the highest score wins. */
static int score_row(const char *row, const char *below, struct header *header)
{
    struct doubts doubts = {0};
    char *copy = new_text("%s", row);
    const struct label *label = read_labels(copy, header, &doubts);

    free(copy);
    if (!label || doubts.has_value || doubts.starts_with_name)
        return 0;
    read_first_host(below ? below : "", header);
    bool is_delimited = header->separator != ALIGNED && header->named > 1;
    if (!is_meant_as_label(label, header, &doubts))
        return 0;
    /* Such as the title "List of hosts". */
    if (header->separator == ALIGNED && (!*header->first.text || strpbrk(row, "=,;")))
        return 0;
    /* Runs of tabs between labels align them. */
    const char *tabs = strstr(row + strspn(row, BLANKS), "\t\t");
    if (header->separator == '\t' && tabs && tabs[strspn(tabs, BLANKS)])
        return 0;
    header->from_sinfo =
        strcmp(header->label.text, "NODELIST") == 0 || strcmp(header->label.text, "HOSTNAMES") == 0;
    return 1 + 2 * is_delimited + (strpbrk(header->first.text, DIGITS) != NULL);
}

bool header_find(struct lines lines, struct header *header)
{
    static const char separators[] = {',', ';', '\t', '|', ALIGNED};
    const char *row = lines_next(&lines);
    int best = 0;

    for (int rows = 0; row && rows < ROWS_TO_SEARCH; rows++) {
        int line = lines.number;
        const char *below = lines_next(&lines);
        for (size_t i = 0; i < COUNT_OF(separators); i++) {
            struct header candidate = {.line = line, .separator = separators[i]};
            int score = score_row(row, below, &candidate);
            if (score > best) {
                best = score;
                *header = candidate;
            }
        }
        row = below;
    }
    return best > 0;
}
