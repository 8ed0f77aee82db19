/* Bounded strings. */
#include "util/text.h"

#include "util/linux.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { RUNS_SHOWN = 24 };

void text_copy(char *text, size_t capacity, const char *from)
{
    size_t length = min_size(strlen(from), capacity - 1);

    memcpy(text, from, length);
    text[length] = '\0';
}

void text_append(char *text, size_t capacity, const char *format, ...)
{
    size_t length = strlen(text);
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text + length, capacity - length, format, arguments);
    va_end(arguments);
}

void text_from_bytes(char *text, size_t capacity, const void *bytes, size_t size)
{
    const unsigned char *from = bytes;
    size_t length = min_size(size, capacity - 1);

    for (size_t i = 0; i < length; i++)
        text[i] = (char)(from[i] < ' ' || from[i] == 0x7f ? '?' : from[i]);
    text[length] = '\0';
}

bool text_to_int(const char *text, long min, long max, long *value)
{
    char *end;

    if (!isdigit((unsigned char)*text))
        return false;
    errno = 0;
    *value = strtol(text, &end, 10);
    return errno == 0 && *end == '\0' && *value >= min && *value <= max;
}

bool text_next_item(const char **list, char *item, size_t capacity)
{
    if (!*list)
        return false;
    const char *start = *list + strspn(*list, " \t");
    size_t length = strcspn(start, ",");

    *list = start[length] ? start + length + 1 : NULL;
    while (length && isblank((unsigned char)start[length - 1]))
        length--;
    text_from_bytes(item, capacity, start, length);
    return true;
}

int text_choice(const char *choices, const char *word)
{
    for (int index = 0; *choices; index++) {
        size_t length = strcspn(choices, ", ");
        if (length == strlen(word) && strncmp(choices, word, length) == 0)
            return index;
        choices += length;
        choices += strncmp(choices, " or ", 4) == 0 ? 4 : strspn(choices, ", ");
    }
    return -1;
}

int text_append_ranks(char *text, size_t capacity, int count, bool (*has)(const void *, int),
                      const void *arg)
{
    int total = 0, runs = 0, hidden = 0;

    for (int rank = 0; rank < count; rank++) {
        if (!has(arg, rank))
            continue;
        int first = rank;
        while (rank + 1 < count && has(arg, rank + 1))
            rank++;
        total += rank - first + 1;
        if (runs++ >= RUNS_SHOWN) {
            hidden += rank - first + 1;
            continue;
        }
        text_append(text, capacity, "%s%d", runs > 1 ? ", " : "", first);
        if (rank > first)
            text_append(text, capacity, "%s%d", rank > first + 1 ? "-" : ", ", rank);
    }
    if (hidden)
        text_append(text, capacity, " and %d more", hidden);
    return total;
}

int text_read_file(const char *path, char *text, size_t capacity)
{
    size_t length = 0;
    ssize_t got = 0;
    int fd = (int)TEMP_FAILURE_RETRY(open(path, O_RDONLY | O_CLOEXEC));

    if (fd < 0)
        return -errno;
    while (length < capacity &&
           (got = TEMP_FAILURE_RETRY(read(fd, text + length, capacity - length))) > 0)
        length += (size_t)got;
    int error = got < 0 ? errno : length == capacity ? EFBIG : 0;
    close(fd);
    if (error)
        return -error;
    while (length && isspace((unsigned char)text[length - 1]))
        length--;
    text[length] = '\0';
    return (int)length;
}
