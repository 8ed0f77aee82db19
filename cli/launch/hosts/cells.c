/* Cuts a row of a table into cells. */
#include "launch/hosts/cells.h"

#include "launch/hosts/names.h"

#include <string.h>

/* Returns what follows the closing quote. Two quotes stand for one, which no name can hold. */
static char *skip_quoted(struct cells *cells, char *at)
{
    for (;;) {
        at += strcspn(at, "\"");
        if (*at && at[1] != '"') {
            *at = ' ';
            return at;
        }
        if (*at) {
            at += 2;
        } else if (!cells->lines || !lines_join(cells->lines)) {
            cells->unclosed = true;
            return at;
        }
    }
}

/* A comma in a range such as "n[1,3]" separates nothing. */
static char *find_separator(char *at, char separator)
{
    for (; *at && *at != separator; at++) {
        size_t range = *at == '[' ? strspn(at + 1, DIGITS ",-") + 1 : 0;
        if (at[range] == ']')
            at += range;
    }
    return at;
}

char *cells_next(struct cells *cells)
{
    char *cell = cells->rest, *end;

    if (!cell)
        return NULL;
    if (cells->separator == ALIGNED) {
        cell += strspn(cell, BLANKS);
        end = cell + strcspn(cell, BLANKS);
    } else {
        cell += strspn(cell, " ");
        end = find_separator(*cell == '"' ? skip_quoted(cells, ++cell) : cell, cells->separator);
    }
    cells->rest = *end ? end + 1 : NULL;
    while (end > cell && strchr(BLANKS, end[-1]))
        end--;
    *end = '\0';
    cell += strspn(cell, BLANKS);
    return cells->separator == ALIGNED && (!*cell || *cell == '#') ? cells->rest = NULL : cell;
}
