/* Sizes, times and rates: reading them from options, and writing them for people. */
#ifndef WIREUP_CLI_COMMON_UNITS_H
#define WIREUP_CLI_COMMON_UNITS_H

#include "common/common.h"

enum { SIZES_MAX = 64 };

struct sizes {
    int count;
    size_t bytes[SIZES_MAX];
};

/* "8", "64K", "1MiB", a list "8,4K", a doubling range "8:1M". */
bool parse_sizes(const char *text, struct sizes *sizes);

/* "5", "500ms", "2m". Above zero. */
bool parse_seconds(const char *text, double *seconds);

/* "200Mbit", "1.5GB/s", "1GiB", or a bare number of bytes. Above zero. */
bool parse_rate(const char *text, double *bytes_per_s);

struct words show_size(size_t bytes);
struct words show_seconds(double seconds);
struct words show_rate(double bytes_per_s);

#endif
