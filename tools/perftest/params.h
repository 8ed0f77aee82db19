/* What the command line asks for, in perftest's flags. */
#ifndef WIREUP_TOOLS_PERFTEST_PARAMS_H
#define WIREUP_TOOLS_PERFTEST_PARAMS_H

#include "common/string_set.h"

enum verb { VERB_SEND, VERB_WRITE, VERB_READ };
enum qp_kind { CONNECTION_RC, CONNECTION_UD, CONNECTION_XRC };
enum bare_output { BARE_BANDWIDTH, BARE_MESSAGE_RATE, BARE_LATENCY };
enum { UNSET = -1, LARGEST_OF_ALL = 1 << 23 };

extern const char *const connection_names[];

/* A number is UNSET if it was not given and has no default, or one that depends on the device. */
struct perftest_params {
    const char *name;
    enum verb verb;
    bool latency;
    char **servers; /* none on a server */
    int server_count;

    const char *device;
    long port, ib_port, gid_index, mtu, traffic_class, service_level, qp_timeout, reads;
    long connection; /* an enum qp_kind */
    bool rdma_cm, multicast;
    const char *mgid;
    const char *groups[2]; /* for multicast: to the server, and back */

    long size, iterations, duration, margin, qps;
    long tx_depth, rx_depth, moderation, post_list, inline_size;
    bool all_sizes, size_given, endless, both_ways, warm_up;

    long bare; /* --output: an enum bare_output */
    bool gbits, no_peak, sorted_samples, unsorted_samples, json;
    const char *json_file;
    double least_bandwidth, least_rate;

    bool help, version, no_effect;
};

/* Exits after --help, --version or bad usage. `words` starts with the test's name. */
void params_read(struct perftest_params *params, char **words);

/* Says what is wrong with the command line, and exits. */
_Noreturn void params_refuse(const struct perftest_params *params, const char *format, ...)
    FORMATS(2, 3);

/* What both sides must have alike, as lines of "what=value". */
void params_to_compare(const struct perftest_params *params, char *text, size_t capacity);

static inline bool runs_as_client(const struct perftest_params *params)
{
    return params->server_count > 0;
}

#endif
