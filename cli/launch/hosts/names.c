/* Host names, addresses and patterns. */
#include "launch/hosts/names.h"

#include "net/address.h"
#include "util/error.h"
#include "util/text.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <ifaddrs.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CAPITALS "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define LETTERS "abcdefghijklmnopqrstuvwxyz" CAPITALS
#define PLAIN DIGITS LETTERS "._-"

enum { NAME_LENGTH_MAX = 253, NUMBER_DIGITS_MAX = 18 };

/* One item between brackets: "7" or "07-12"; or as for Ansible, "07:12", "1:9:2" or "a:f". */
struct name_range {
    long long first, last, step;
    int width;
    bool of_letters;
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
           (*zone || !text[length]) && strlen(text) <= NAME_LENGTH_MAX;
}

bool names_is_address(const char *text)
{
    return inet_pton(AF_INET, text, &(struct in_addr){0}) == 1 || names_is_ipv6(text);
}

bool names_is_number(const char *text)
{
    return *text && !text[strspn(text, DIGITS)];
}

static const char *skip_numbers(const char *text)
{
    for (bool in_range = false; *text && (in_range || strchr(DIGITS "[", *text)); text++)
        in_range = *text == '[' || (in_range && *text != ']');
    return text;
}

bool names_are_alike(const char *a, const char *b)
{
    if (!isalpha((unsigned char)*a))
        return false;
    for (; *(a = skip_numbers(a)) && *a != ':'; a++, b++)
        if (tolower((unsigned char)*a) != tolower((unsigned char)*(b = skip_numbers(b))))
            return false;
    b = skip_numbers(b);
    return (!*b || *b == ':') && !(*a && strchr(a + 1, ':'));
}

bool names_is_title_word(const char *text)
{
    return !text[strspn(text, LETTERS "-_")] && strpbrk(text, CAPITALS);
}

struct words names_canonical(const char *name)
{
    size_t length = strcspn(name, "%");
    struct in6_addr address;
    struct words canonical;
    bool final_dot = length && name[length - 1] == '.';

    text_from_bytes(canonical.text, sizeof canonical, name, length - final_dot);
    if (inet_pton(AF_INET6, canonical.text, &address) == 1)
        inet_ntop(AF_INET6, &address, canonical.text, sizeof canonical);
    for (char *at = canonical.text; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    text_append(canonical.text, sizeof canonical, "%s", name + length); /* the zone */
    return canonical;
}

int names_cut_suffix(char **word, char **suffix)
{
    char *colon = strchr(*word, ':'), *bracket = strrchr(*word, ']');

    *suffix = NULL;
    if (!colon || names_is_ipv6(*word))
        return 0;
    if (**word == '[' && bracket > colon && (!bracket[1] || bracket[1] == ':')) {
        *bracket = '\0';
        if (!names_is_ipv6(++*word))
            return fail(EINVAL, "\"%.80s\" is not an IPv6 address: write a range as n[1-4]", *word);
    }
    if (bracket && !(colon = strchr(bracket + 1, ':')))
        return 0;
    if (strchr(colon + 1, ':'))
        return fail(EINVAL, "\"%.80s\" is not HOST:SLOTS, an IPv6 address or [ADDRESS]:SLOTS",
                    *word);
    *colon = '\0';
    *suffix = colon + 1;
    return 0;
}

int names_check_length(const char *text)
{
    if (strlen(text) <= NAME_LENGTH_MAX)
        return 0;
    return fail(EINVAL, "\"%.40s...\" is longer than %d characters", text, NAME_LENGTH_MAX);
}

int names_check_user(const char *user)
{
    if (*user && *user != '-' && !user[strspn(user, PLAIN "@")])
        return names_check_length(user);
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

/* Moves *at from the bracket or comma before the range to the one after it. */
static bool read_range(const char **at, struct name_range *range)
{
    const char *start = ++*at;
    bool good = true;

    *range = (struct name_range){.step = 1, .width = (int)strspn(start, DIGITS)};
    range->of_letters =
        islower((unsigned char)start[0]) && start[1] == ':' && islower((unsigned char)start[2]);
    if (range->of_letters) {
        range->first = (unsigned char)start[0];
        range->last = (unsigned char)start[2];
        *at += 3;
    } else {
        good = read_number(at, &range->first);
        range->last = range->first;
        if (good && (**at == '-' || **at == ':')) {
            ++*at;
            good = read_number(at, &range->last);
        }
    }
    if (good && **at == ':') {
        ++*at;
        good = read_number(at, &range->step) && range->step > 0;
    }
    return good && (**at == ',' || **at == ']');
}

/* Counts no further than one above the limit, and leaves *at at the closing bracket. */
static long count_range(const char *pattern, const char **at)
{
    long long count = 0;

    for (struct name_range range; **at != ']';) {
        if (!read_range(at, &range))
            return fail(EINVAL, "\"%.80s\" has a bad range: write it like n[1-4,07,10-12]",
                        pattern);
        if (range.last < range.first)
            return fail(EINVAL,
                        "\"%.80s\" has a range that runs backwards: put its lower end first",
                        pattern);
        count += (range.last - range.first) / range.step + 1;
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
    if (names_is_number(name))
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
    for (struct name_range range; rc == 0 && at < end && read_range(&at, &range);) {
        for (long long number = range.first; rc == 0 && number <= range.last;
             number += range.step) {
            char *tail = expansion->name + length;
            int added = range.of_letters
                            ? snprintf(tail, room - length, "%c", (int)number)
                            : snprintf(tail, room - length, "%0*lld", range.width, number);
            size_t longer = length + (size_t)added;
            rc = longer < room ? expand(expansion, longer, end + 1) : refuse_length(expansion);
        }
    }
    return rc;
}

long names_expand(const char *pattern, size_t before, void (*take)(void *arg, const char *name),
                  void *arg)
{
    long count = names_count(pattern);

    if (count < 0)
        return count;
    if (before + (size_t)count > NAMES_MAX)
        return fail(E2BIG, "\"%.80s\" takes the list beyond 1,000,000 names: check its ranges",
                    pattern);
    int rc = expand(&(struct expansion){.take = take, .arg = arg}, 0, pattern);
    return rc < 0 ? rc : count;
}

/* ---- Recognising this host ---- */

/* Whether `name`, less any final dot, is the first `length` characters of `own`. */
static bool is_called(const char *name, const char *own, size_t length)
{
    return strncasecmp(name, own, length) == 0 &&
           (!name[length] || strcmp(name + length, ".") == 0);
}

static bool is_own_name(const char *name)
{
    char own[HOST_NAME_MAX + 1] = "";

    gethostname(own, sizeof own - 1);
    return is_called(name, "localhost", strlen("localhost")) || is_called(name, own, strlen(own)) ||
           is_called(name, own, strcspn(own, "."));
}

/* The addresses are compared as text, which includes their zones. */
static bool is_own_address(const char *name)
{
    char named[ADDRESS_TEXT_MAX], own[ADDRESS_TEXT_MAX];
    struct address address;
    struct ifaddrs *all;
    bool found = false;

    if (!address_from_text(name, 0, &address) || getifaddrs(&all) < 0)
        return false;
    address_text(&address, named);
    for (const struct ifaddrs *each = all; each && !found; each = each->ifa_next)
        found = each->ifa_addr && address_from_socket(each->ifa_addr, &address) &&
                strcmp(address_text(&address, own), named) == 0;
    freeifaddrs(all);
    return found;
}

bool names_is_this_host(const char *name)
{
    return is_own_name(name) || is_own_address(name);
}
