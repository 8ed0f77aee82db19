/* Reads a text that a person wrote, and walks its lines and words. */
#ifndef WIREUP_CLI_LAUNCH_HOSTS_PLAIN_TEXT_H
#define WIREUP_CLI_LAUNCH_HOSTS_PLAIN_TEXT_H

#include <stdbool.h>
#include <stddef.h>

/* These two undo what editors and other systems do to a text that is meant to be ASCII: byte order
 * marks, UTF-16 that has one, carriage returns and no-break spaces. The caller frees the result. */
char *plain_text_from(const char *text);

/* Returns 0, or a negative errno with a text that names the file: -EILSEQ if it is not text. */
int plain_text_read(const char *path, size_t limit, char **text);

#define BLANKS " \t\f\v"

/* To look ahead, walk a copy of this, and leave the lines unchanged. */
struct lines {
    char *next, *end;
    int number; /* of the latest line, which an error names */
};

/* Cuts `text` into lines, in place. */
struct lines lines_open(char *text);

/* The next line, or NULL. Skips comments, empty rows, rules such as "-----" and code fences. */
char *lines_next(struct lines *lines);

/* Makes the following line part of the latest one. Returns it, or NULL if there is none. */
char *lines_join(struct lines *lines);

/* Whether `test` accepts any of the lines that are left. */
bool lines_any(struct lines lines, bool (*test)(const char *line));

/* Cuts the next word from *text, or returns NULL. Blanks and commas separate words, but a comma
 * between brackets is part of a range. */
char *line_next_word(char **text);

/* Cuts off any comment, and makes "slots = 4" one word. */
void line_tidy(char *line);

/* The start of a line, for a look that must not change it. */
struct line_copy {
    char text[1024];
};

struct line_copy line_copy(const char *line);

#endif
