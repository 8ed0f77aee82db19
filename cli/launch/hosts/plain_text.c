/* Reads a text that a person wrote, and walks its lines and words. */
#include "launch/hosts/plain_text.h"

#include "common/common.h"
#include "util/error.h"

#include <iconv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* The first that matches wins. None is longer afterwards. */
static const struct {
    const char *from, *to;
} replacements[] = {{"\r\r\n", "\n"},     {"\r\n", "\n"},    {"\r", "\n"},
                    {"\xef\xbb\xbf", ""}, {"\xc2\xa0", " "}, {"\xe2\x80\x8b", ""}};

#define FIRST_BYTES "\r\xef\xc2\xe2" /* of those */

static char *tidy(char *text)
{
    char *to = text;

    for (const char *from = text; *from;) {
        size_t i = 0, plain = strcspn(from, FIRST_BYTES);
        to = (char *)memmove(to, from, plain) + plain;
        if (!*(from += plain))
            break;
        while (i < COUNT_OF(replacements) &&
               strncmp(from, replacements[i].from, strlen(replacements[i].from)) != 0)
            i++;
        if (i == COUNT_OF(replacements)) {
            *to++ = *from++;
        } else {
            from += strlen(replacements[i].from);
            to = mempcpy(to, replacements[i].to, strlen(replacements[i].to));
        }
    }
    *to = '\0';
    return text;
}

char *plain_text_from(const char *text)
{
    return tidy(new_text("%s", text));
}

static bool has_utf16_mark(const char *bytes, size_t size)
{
    return size >= 2 && (memcmp(bytes, "\xff\xfe", 2) == 0 || memcmp(bytes, "\xfe\xff", 2) == 0);
}

/* Replaces the bytes with UTF-8, and leaves room for a NUL. */
static int decode_utf16(char **bytes, size_t *size)
{
    iconv_t decoder = iconv_open("UTF-8", "UTF-16");

    if ((intptr_t)decoder == -1)
        return error_negate(errno);
    size_t room = *size / 2 * 3;
    char *text = reallocate(NULL, room + 1, 1), *from = *bytes, *to = text;
    int rc = iconv(decoder, &from, size, &to, &room) == (size_t)-1 ? -EILSEQ : 0;

    iconv_close(decoder);
    free(*bytes);
    *bytes = text;
    *size = (size_t)(to - text);
    return rc;
}

/* It may be a pipe, whose size is not known. Leaves room for a NUL. */
static int read_all(FILE *file, size_t limit, char **bytes, size_t *size)
{
    size_t capacity = 2 * KIB;
    struct stat status;

    if (fstat(fileno(file), &status) == 0 && (size_t)status.st_size > limit)
        return -EFBIG;
    do {
        capacity = min_size(2 * capacity, limit + 1);
        *bytes = reallocate(*bytes, capacity + 1, 1);
        *size += fread(*bytes + *size, 1, capacity - *size, file);
    } while (*size == capacity && *size <= limit);
    return ferror(file) ? error_negate(errno) : *size > limit ? -EFBIG : 0;
}

int plain_text_read(const char *path, size_t limit, char **text)
{
    FILE *file = fopen(path, "re");
    char *bytes = NULL;
    size_t size = 0;

    if (!file)
        return fail_errno("cannot read %s", path);
    int rc = read_all(file, limit, &bytes, &size);
    fclose(file);
    if (rc == 0 && has_utf16_mark(bytes, size))
        rc = decode_utf16(&bytes, &size);
    if (rc == 0 && memchr(bytes, '\0', size))
        rc = -EILSEQ;
    if (rc < 0) {
        free(bytes);
        if (rc == -EFBIG)
            return fail(EFBIG, "%s is too large: the limit is %zu MiB", path, limit / MIB);
        if (rc == -EILSEQ)
            return fail(EILSEQ, "%s is not text in UTF-8 or UTF-16: save it as UTF-8 text", path);
        return fail(-rc, "cannot read %s: %s", path, strerror(-rc));
    }
    bytes[size] = '\0';
    *text = tidy(bytes);
    return 0;
}

/* ---- Lines and words ---- */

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
