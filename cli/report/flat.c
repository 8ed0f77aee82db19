/* Jansson's parser makes several calls for each byte, which for a million pairs takes longer than
 * the verdict and all the reports together. */
#include "report/flat.h"

#include <ctype.h>
#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { NAME_BYTES = 32 };

static bool take(const char **at, char mark)
{
    while (**at == ' ' || **at == '\n' || **at == '\t')
        ++*at;
    if (**at != mark)
        return false;
    ++*at;
    return true;
}

/* From after its opening quote. Returns where it starts, or NULL. */
static const char *take_string(const char **at, size_t *length)
{
    const char *start = *at, *end = start;

    while (*end >= ' ' && *end <= '~' && *end != '"' && *end != '\\')
        end++;
    if (*end != '"')
        return NULL;
    *length = (size_t)(end - start);
    *at = end + 1;
    return start;
}

static const char *after_digits(const char *at)
{
    while (isdigit((unsigned char)*at))
        at++;
    return at;
}

/* Only those without a sign or an exponent. */
static json_t *take_number(const char **at)
{
    const char *start = *at, *point = after_digits(start);

    *at = *point == '.' ? after_digits(point + 1) : point;
    if (point == start || (*start == '0' && point > start + 1) || *at == point + 1)
        return NULL;
    if (*at > point)
        return json_real(strtod(start, NULL));
    errno = 0;
    json_int_t whole = strtoll(start, NULL, 10);
    return errno ? NULL : json_integer(whole);
}

static bool take_word(const char **at, const char *word)
{
    bool found = strncmp(*at, word, strlen(word)) == 0;

    *at += found ? strlen(word) : 0;
    return found;
}

static json_t *take_scalar(const char **at)
{
    size_t length;

    if (take(at, '"')) {
        const char *text = take_string(at, &length);
        return text ? json_stringn_nocheck(text, length) : NULL;
    }
    return take_word(at, "true")    ? json_true()
           : take_word(at, "false") ? json_false()
           : take_word(at, "null")  ? json_null()
                                    : take_number(at);
}

static bool take_member(const char **at, json_t *object)
{
    char name[NAME_BYTES];
    size_t length;
    const char *text = take(at, '"') ? take_string(at, &length) : NULL;

    if (!text || length >= sizeof name || !take(at, ':'))
        return false;
    memcpy(name, text, length);
    name[length] = '\0';
    return json_object_set_new_nocheck(object, name, take_scalar(at)) == 0;
}

json_t *flat_object_read(const char **text)
{
    const char *at = *text;

    if (!take(&at, '{'))
        return NULL;
    json_t *object = json_object();
    while (take_member(&at, object)) {
        if (take(&at, '}')) {
            *text = at;
            return object;
        }
        if (!take(&at, ','))
            break;
    }
    json_decref(object);
    return NULL;
}
