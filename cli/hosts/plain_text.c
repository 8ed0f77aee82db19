/* Undoes what editors and other systems do to a text. */
#include "hosts/plain_text.h"

#include "common.h"

#include "base/error.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { BYTE_ORDER_MARK = 0xfeff, NO_BREAK_SPACE = 0xa0 };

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

/* Narrows UTF-16 in place, if that is what it is, and returns the new size. Beyond ASCII only a
 * comment can be right, so other characters need not survive. */
static size_t narrow(unsigned char *bytes, size_t size)
{
    if (size < 2 || size % 2)
        return size;
    bool little = (bytes[0] == 0xff && bytes[1] == 0xfe) || (bytes[0] && !bytes[1]);
    bool big = (bytes[0] == 0xfe && bytes[1] == 0xff) || (!bytes[0] && bytes[1]);
    size_t length = 0;

    if (!little && !big)
        return size;
    for (size_t i = 0; i < size; i += 2) {
        unsigned unit = (unsigned)bytes[i + little] << 8 | bytes[i + big];
        if (unit != BYTE_ORDER_MARK)
            bytes[length++] = unit < 0x80              ? (unsigned char)unit
                              : unit == NO_BREAK_SPACE ? ' '
                                                       : '?';
    }
    return length;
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
    if (rc < 0) {
        free(bytes);
        if (rc == -EFBIG)
            return fail(EFBIG, "%s is too large: the limit is %zu MiB", path, limit / MIB);
        return fail(-rc, "cannot read %s: %s", path, strerror(-rc));
    }
    size = narrow((unsigned char *)bytes, size);
    if (memchr(bytes, '\0', size)) {
        free(bytes);
        return fail(EINVAL, "%s is not text, since it has NUL bytes: save it as UTF-8", path);
    }
    bytes[size] = '\0';
    *text = tidy(bytes);
    return 0;
}
