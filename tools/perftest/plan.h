/* What the command line asks for, in perftest's flags. */
#ifndef WIREUP_TOOLS_PERFTEST_PLAN_H
#define WIREUP_TOOLS_PERFTEST_PLAN_H

#include "common.h"

#include <netinet/in.h>

enum verb { VERB_SEND, VERB_WRITE, VERB_READ };
enum connection { CONNECTION_RC, CONNECTION_UD, CONNECTION_XRC };
enum bare { BARE_BANDWIDTH, BARE_MESSAGE_RATE, BARE_LATENCY };
enum { UNSET = -1, LARGEST_OF_ALL = 1 << 23 };

extern const char *const connection_names[];

/* A number is UNSET if it was not given and has no default, or one that depends on the device. */
struct plan {
    const char *name;
    enum verb verb;
    bool latency;
    char **servers; /* none on a server */
    int server_count;

    const char *device;
    long port, ib_port, gid_index, mtu, traffic_class, service_level, qp_timeout, reads;
    long connection;
    bool rdma_cm, multicast;
    const char *mgid;
    char groups[2][INET6_ADDRSTRLEN]; /* to the server, and back */

    long size, iterations, duration, margin, qps;
    long tx_depth, rx_depth, moderation, post_list, inline_size;
    bool all_sizes, size_given, endless, both_ways, warm_up;

    long bare;
    bool gbits, no_peak, sorted_samples, unsorted_samples, json;
    const char *json_file;
    double least_bandwidth, least_rate;

    bool help, version, no_effect;
};

/* Exits after --help, --version or bad usage. `words` starts with the test's name. */
void plan_read(struct plan *plan, char **words);

/* From flags.c, for plan_read. plan_refuse says what is wrong, and exits. */
void plan_parse(struct plan *plan, char **words);
void plan_print_help(const struct plan *plan);
_Noreturn void plan_refuse(const struct plan *plan, const char *format, ...) FORMATS(2, 3);

/* What both sides must have alike, as lines of "what=value". */
void plan_terms(const struct plan *plan, char *text, size_t capacity);

static inline bool plan_is_client(const struct plan *plan)
{
    return plan->server_count > 0;
}

#endif
