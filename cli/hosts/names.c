/* Host names, addresses and patterns. */
#include "hosts/names.h"

#include "base/error.h"
#include "base/text.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"
#define PLAIN DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ._-"

enum { NAME_LENGTH_MAX = 253, NUMBER_DIGITS_MAX = 18 };

/* One item between brackets: "7" or "07-12". */
struct span {
    long long first, last;
    int width;
};

struct expansion {
    char name[NAME_LENGTH_MAX + 1];
    void (*take)(void *arg, const char *name);
    void *arg;
};

bool names_is_ipv6(const char *text)
{
    size_t length = strcspn(text, "%");
    const char *zone = text + length + (text[length] == '%');
    char address[INET6_ADDRSTRLEN + 1];
    struct in6_addr parsed;

    text_from_bytes(address, sizeof address, text, length);
    return inet_pton(AF_INET6, address, &parsed) == 1 && !zone[strspn(zone, PLAIN)] &&
           strlen(text) <= NAME_LENGTH_MAX;
}

int names_check_user(const char *user)
{
    if (*user && *user != '-' && !user[strspn(user, PLAIN "@")])
        return 0;
    return fail(EINVAL,
                "\"%.80s\" is not a user name: it takes letters, digits, dots, hyphens and "
                "underscores, and cannot start with a hyphen",
                user);
}

static bool read_number(const char **at, long long *number)
{
    size_t digits = strspn(*at, DIGITS);

    *number = strtoll(*at, NULL, 10);
    *at += digits;
    return digits > 0 && digits <= NUMBER_DIGITS_MAX;
}

/* Moves *at from the bracket or comma before the span to the one after it. */
static bool read_span(const char **at, struct span *span)
{
    span->width = (int)strspn(++*at, DIGITS);
    bool good = read_number(at, &span->first);

    span->last = span->first;
    if (good && **at == '-') {
        ++*at;
        good = read_number(at, &span->last);
    }
    return good && (**at == ',' || **at == ']');
}

/* Counts no further than one above the limit, and leaves *at at the closing bracket. */
static long count_range(const char *pattern, const char **at)
{
    long long count = 0;

    for (struct span span; **at != ']';) {
        if (!read_span(at, &span))
            return fail(EINVAL, "\"%.80s\" has a bad range: write it like n[1-4,07,10-12]",
                        pattern);
        if (span.last < span.first)
            return fail(EINVAL, "\"%.80s\" has a range that runs backwards, from %lld to %lld",
                        pattern, span.first, span.last);
        count += span.last - span.first + 1;
        count = count > NAMES_MAX ? NAMES_MAX + 1 : count;
    }
    return (long)count;
}

static int refuse_character(const char *pattern, unsigned char character)
{
    char shown[24];

    snprintf(shown, sizeof shown, character > ' ' && character < 0x7f ? "'%c'" : "the byte 0x%02x",
             character);
    return fail(EINVAL,
                "\"%.80s\" is not a host name: it has %s, and takes only letters, digits, dots, "
                "hyphens and underscores",
                pattern, shown);
}

long names_count(const char *pattern)
{
    long long count = 1;

    if (names_is_ipv6(pattern))
        return 1;
    if (!*pattern || *pattern == '-' || *pattern == '.')
        return fail(EINVAL, "\"%.80s\" is not a host name: it must start with a letter or a digit",
                    pattern);
    for (const char *at = pattern; *(at += strspn(at, PLAIN)); at++) {
        long factor =
            *at == '[' ? count_range(pattern, &at) : refuse_character(pattern, (unsigned char)*at);
        if (factor < 0)
            return factor;
        if ((count *= factor) > NAMES_MAX)
            return fail(E2BIG, "\"%.80s\" stands for more than 1,000,000 names: check its ranges",
                        pattern);
    }
    return (long)count;
}

static int refuse_length(const struct expansion *expansion)
{
    return fail(EINVAL, "the host name \"%.40s...\" is longer than %d characters", expansion->name,
                NAME_LENGTH_MAX);
}

static int deliver(const struct expansion *expansion)
{
    const char *name = expansion->name;

    /* ssh would take it for an IPv4 address. */
    if (!name[strspn(name, DIGITS)])
        return fail(EINVAL, "\"%s\" is a number, not a host: give slots as HOST:N or HOST slots=N",
                    name);
    expansion->take(expansion->arg, name);
    return 0;
}

/* The first `length` characters of the name are settled, and `rest` is still a pattern. */
static int expand(struct expansion *expansion, size_t length, const char *rest)
{
    size_t plain = strcspn(rest, "["), room = sizeof expansion->name;
    const char *at = rest + plain, *end = strchr(at, ']');
    int rc = 0;

    text_from_bytes(expansion->name + length, room - length, rest, plain);
    if ((length += plain) >= room)
        return refuse_length(expansion);
    if (!end)
        return deliver(expansion);
    for (struct span span; rc == 0 && at < end && read_span(&at, &span);) {
        for (long long number = span.first; rc == 0 && number <= span.last; number++) {
            size_t longer = length + (size_t)snprintf(expansion->name + length, room - length,
                                                      "%0*lld", span.width, number);
            rc = longer < room ? expand(expansion, longer, end + 1) : refuse_length(expansion);
        }
    }
    return rc;
}

int names_expand(const char *pattern, void (*take)(void *arg, const char *name), void *arg)
{
    return expand(&(struct expansion){.take = take, .arg = arg}, 0, pattern);
}
