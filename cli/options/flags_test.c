/* The flags that describe a test. */
#include "options/flags.h"

#include "util/text.h"

#include <limits.h>

const char *const operation_names[] = {"send", "write", "read", NULL};

static bool set_sizes(struct options *options, const char *value)
{
    return parse_sizes(value, &options->test.sizes);
}

static bool set_count(struct options *options, const char *value)
{
    return text_to_int(value, 1, LONG_MAX, &options->test.count);
}

static bool set_operation(struct options *options, const char *value)
{
    int found = find_word(operation_names, value);

    options->test.operation = found < 0 ? OP_SEND : (enum operation)found;
    return found >= 0;
}

const struct flag test_flags[] = {
    {"-s", "SIZES", TAKES_MESSAGES, CALLS(set_sizes), "message sizes, up to 64 of them",
     "8, 64K, 1MiB, a list 8,4K or a doubling range 8:1M"},
    {"--count", "N", TAKES_TIMING, CALLS(set_count), "messages for each figure",
     "a number above 0"},
    {"--duration", "T", TAKES_TIMING, STORES(TIME, test.duration),
     "time for each figure (default: until it is stable)", A_TIME},
    {"--op", "OP", TAKES_OPERATION, CALLS(set_operation), "two-sided (the default) or one-sided",
     "send, write or read"},
    {"--verify", NULL, TAKES_MESSAGES, STORES(SWITCH, test.verify),
     "write and check every byte (check always does)", NULL},
    {"--each-port", NULL, TAKES_EACH_PORT, STORES(SWITCH, test.each_port),
     "test every RDMA port, or else every interface, against its counterpart on each host", NULL},
    {"--max-latency", "T", TAKES_MAX_LATENCY, STORES(TIME, test.max_latency),
     "exit 1 if a median is above this", A_TIME},
    {"--min-bandwidth", "R", TAKES_MIN_BANDWIDTH, STORES(RATE, test.min_bandwidth),
     "exit 1 if a bandwidth is below this", "a rate such as 200Mbit, 10Gbit, 1.5GB or 1GiB"},
    {0},
};

const struct sizes *options_sizes(const struct test_options *options)
{
    static const struct sizes usual = {4, {8, 4 << 10, 64 << 10, 1 << 20}};
    static const struct sizes small = {1, {8}}, large = {1, {1 << 20}};

    if (options->sizes.count)
        return &options->sizes;
    /* A threshold applies to every figure, and no one number suits all sizes. */
    return options->max_latency > 0 ? &small : options->min_bandwidth > 0 ? &large : &usual;
}
