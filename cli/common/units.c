/* Sizes, times and rates. */
#include "common/units.h"

#include "util/text.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LARGEST_SIZE 0x1p40

static const char prefixes[] = "KMGT";

/* Reads a plain decimal number: strtod alone would also take signs, "inf" and hexadecimal. */
static bool take_number(const char **text, double *value)
{
    char *end;

    *value = strtod(*text, &end);
    size_t length = (size_t)(end - *text);
    if (length == 0 || length > strspn(*text, "0123456789.") || *value > 1e18)
        return false;
    *text = end;
    return true;
}

/* Reads K, M, G or T, if there is one. A following "i" makes `base` 1024. */
static double take_prefix(const char **text, double base)
{
    const char *prefix = **text ? strchr(prefixes, toupper((unsigned char)**text)) : NULL;
    double factor = 1;

    if (!prefix)
        return 1;
    if (tolower((unsigned char)*++*text) == 'i') {
        base = KIB;
        ++*text;
    }
    for (const char *each = prefixes; each <= prefix; each++)
        factor *= base;
    return factor;
}

static bool parse_size(const char *text, size_t *bytes)
{
    double value;

    if (!take_number(&text, &value))
        return false;
    value *= take_prefix(&text, KIB);
    if ((*text && strcasecmp(text, "B") != 0) || value > LARGEST_SIZE)
        return false;
    *bytes = (size_t)value;
    return (double)*bytes == value;
}

static bool add_range(char *item, struct sizes *sizes)
{
    char *colon = strchr(item, ':');
    size_t first, last;

    if (colon)
        *colon = '\0';
    if (!parse_size(item, &first) || !parse_size(colon ? colon + 1 : item, &last) || last < first)
        return false;
    for (size_t size = first; size <= last; size = size ? 2 * size : 1) {
        if (sizes->count == SIZES_MAX)
            return false;
        sizes->bytes[sizes->count++] = size;
    }
    return true;
}

bool parse_sizes(const char *text, struct sizes *sizes)
{
    char item[64];

    sizes->count = 0;
    while (text_next_item(&text, item, sizeof item))
        if (strlen(item) == sizeof item - 1 || !add_range(item, sizes))
            return false;
    return true;
}

bool parse_seconds(const char *text, double *seconds)
{
    static const struct {
        const char *name;
        double seconds;
    } units[] = {{"", 1},  {"ns", 1e-9}, {"us", 1e-6}, {"µs", 1e-6}, {"ms", 1e-3},
                 {"s", 1}, {"m", 60},    {"min", 60},  {"h", 3600},  {"d", 86400}};

    if (!take_number(&text, seconds))
        return false;
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        if (strcasecmp(text, units[i].name) == 0) {
            *seconds *= units[i].seconds;
            return *seconds > 0 && *seconds < 1e9;
        }
    }
    return false;
}

static bool is_unit(const char *text, const char *unit)
{
    size_t length = strlen(unit);

    return strncasecmp(text, unit, length) == 0 &&
           (!text[length] || strcasecmp(text + length, "/s") == 0);
}

bool parse_rate(const char *text, double *bytes_per_s)
{
    if (!take_number(&text, bytes_per_s))
        return false;
    *bytes_per_s *= take_prefix(&text, 1000);
    /* A lone "b" is refused: people write it for both, and the two differ eightfold. */
    if (is_unit(text, "bit") || is_unit(text, "bits") || strcmp(text, "bps") == 0)
        *bytes_per_s /= 8;
    else if (!is_unit(text, "") && !(*text == 'B' && is_unit(text, "B")))
        return false;
    return *bytes_per_s > 0;
}

struct words show_size(size_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    struct words words;
    size_t unit = 0;

    for (; bytes && bytes % KIB == 0 && unit + 1 < COUNT_OF(units); unit++)
        bytes /= KIB;
    snprintf(words.text, sizeof words.text, "%zu %s", bytes, units[unit]);
    return words;
}

/* Three digits, in the largest of four units, each 1000 times the last, that keeps it above 1. */
static struct words show_scaled(double value, const char *const units[4])
{
    struct words words;
    int unit = 0;

    for (; value >= 999.5 && unit < 3; unit++)
        value /= 1000;
    snprintf(words.text, sizeof words.text, value < 999.5 ? "%.3g %s" : "%.0f %s", value,
             units[unit]);
    return words;
}

struct words show_seconds(double seconds)
{
    return show_scaled(seconds * 1e9, (const char *const[]){"ns", "us", "ms", "s"});
}

struct words show_rate(double bytes_per_s)
{
    return show_scaled(bytes_per_s, (const char *const[]){"B/s", "kB/s", "MB/s", "GB/s"});
}
