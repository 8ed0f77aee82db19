/* Walks the lines of a host list, and the words of a line. */
#include "launch/hosts/lines.h"

#include <string.h>

struct lines lines_open(char *text)
{
    struct lines lines = {text, .end = text + strlen(text)};

    for (char *at = text; (at = strchr(at, '\n')); at++)
        *at = '\0';
    return lines;
}

static char *take_line(struct lines *lines)
{
    char *line = lines->next;

    if (line >= lines->end)
        return NULL;
    lines->next += strlen(line) + 1;
    lines->number++;
    return line;
}

static bool says_nothing(const char *line)
{
    const char *start = line + strspn(line, BLANKS "\"");

    if (strncmp(start, "sep=", strlen("sep=")) == 0) /* tells Excel the separator */
        return true;
    if (*start == '#' || strncmp(start, "```", 3) == 0 || !start[strspn(start, BLANKS "\",;|")])
        return true;
    return !start[strspn(start, BLANKS "-=+|:")] && (strstr(start, "--") || strstr(start, "=="));
}

char *lines_next(struct lines *lines)
{
    char *line;

    while ((line = take_line(lines)) && says_nothing(line))
        continue;
    return line;
}

char *lines_join(struct lines *lines)
{
    char *line = take_line(lines);

    if (line)
        line[-1] = ' ';
    return line;
}

bool lines_any(struct lines lines, bool (*test)(const char *line))
{
    const char *line;

    while ((line = lines_next(&lines)) && !test(line))
        continue;
    return line != NULL;
}

char *line_next_word(char **text)
{
    char *word = *text + strspn(*text, BLANKS ","), *end = word;

    for (bool in_range = false; *end && !strchr(in_range ? BLANKS : BLANKS ",", *end); end++)
        in_range = *end == '[' || (in_range && *end != ']');
    *text = *end ? end + 1 : end;
    *end = '\0';
    return *word ? word : NULL;
}

void line_tidy(char *line)
{
    char *to = line;

    for (const char *from = line; *from && *from != '#';) {
        size_t blanks = strspn(from, BLANKS);
        if (!blanks || (from[blanks] != '=' && (to == line || to[-1] != '=')))
            *to++ = *from;
        from += blanks ? blanks : 1;
    }
    *to = '\0';
}

struct line_copy line_copy(const char *line)
{
    struct line_copy copy;

    *(char *)mempcpy(copy.text, line, strnlen(line, sizeof copy.text - 1)) = '\0';
    return copy;
}
