/* Bounded strings: building them, and reading numbers and lists from them. */
#ifndef WIREUP_UTIL_TEXT_H
#define WIREUP_UTIL_TEXT_H

#include "util/util.h"

#include <stdarg.h>

/* These cut what does not fit. */
void text_copy(char *text, size_t capacity, const char *from);
void text_append(char *text, size_t capacity, const char *format, ...) PRINTF_LIKE(3, 4);

/* Copies bytes from outside, replacing control characters so that they are safe to print. */
void text_from_bytes(char *text, size_t capacity, const void *bytes, size_t size);

/* Accepts decimal digits only, with a value in [min, max]. */
bool text_to_int(const char *text, long min, long max, long *value);

/* Copies the next item of a comma-separated list, less its outer spaces, and advances `*list`,
 * which becomes NULL after the last. Returns false when there is none left. */
bool text_next_item(const char **list, char *item, size_t capacity);

/* The position of `word` among choices that are written as "a, b or c"; or -1. */
int text_choice(const char *choices, const char *word);

/* Appends the numbers below `count` that `has` accepts, as "3, 7-9". Returns how many there are. */
int text_append_ranks(char *text, size_t capacity, int count, bool (*has)(const void *, int),
                      const void *arg);

/* Reads a small file whole, less trailing white space. Returns its length, or a negative errno. */
int text_read_file(const char *path, char *text, size_t capacity);

#endif
