/* Writing for people: text that is safe to show, colour, and the line of progress. */
#ifndef WIREUP_CLI_COMMON_TERMINAL_H
#define WIREUP_CLI_COMMON_TERMINAL_H

#include "common/common.h"

enum colour { COLOUR_NONE, COLOUR_BOLD, COLOUR_GOOD, COLOUR_NOTE, COLOUR_BAD };

/* Replaces control characters, and bytes that are not UTF-8, with question marks. */
void terminal_sanitize(char *text);

/* As printf, for one line or a part of it. Only a final newline is kept as a control character. */
void print(enum colour colour, const char *format, ...) FORMATS(2, 3);

/* Rewrites one line of standard error, if that is a terminal. Cheap enough to call often. */
void progress_show(double fraction, const char *format, ...) FORMATS(2, 3);
void progress_clear(void);

#endif
