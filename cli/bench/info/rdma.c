/* What `info` says of the RDMA ports. The verbs module reads them. */
#include "bench/info/info.h"

#include "transport/port_summary.h"
#include "transport/transport.h"
#include "util/error.h"
#include "util/module.h"

#include <glob.h>
#include <sys/resource.h>

enum { AMPLE_MEMLOCK = 64 << 20, LARGEST_MTU = 4096 };

struct survey {
    struct report *report;
    json_t *ports;
    bool has_xrc, has_lid;
};

#define NOTE(report, advice, ...) \
    report_finding(report, (struct finding){"rdma", NULL, advice, true}, __VA_ARGS__)

static json_t *unless_negative(json_int_t value)
{
    return value < 0 ? json_null() : json_integer(value);
}

static void advise_on_port(struct report *report, const struct port_summary *port)
{
    if (port->problem)
        NOTE(report, NULL, "%s", port->problem);
    else if (strcmp(port->link, "RoCE") == 0 && port->mtu < LARGEST_MTU)
        NOTE(report,
             "For the most bandwidth, give its interface and the switches an MTU of 4200 or more.",
             "%s sends packets of %d bytes, and RoCE allows %d", port->name, port->mtu,
             LARGEST_MTU);
}

static void add_port(void *arg, const struct port_summary *port)
{
    struct survey *survey = arg;
    json_t *methods = json_array(), *addresses = json_array(), *pkeys = json_array();

    for (int method = 0; method < CM_METHODS; method++)
        if (port->offers[method])
            json_array_append_new(methods, json_string(cm_names[method]));
    for (int i = 0; i < port->address_count; i++)
        json_array_append_new(addresses, report_string(port->addresses[i]));
    for (int i = 0; i < port->pkey_count; i++)
        json_array_append_new(pkeys, json_sprintf("0x%04x", port->pkeys[i]));
    json_array_append_new(
        survey->ports,
        json_pack("{so ss ss sb si so so so so so so}", "device", report_string(port->name), "link",
                  port->link, "state", port->state, "usable", !port->problem, "mtu", port->mtu,
                  "bits_per_s",
                  unless_negative(port->gigabits ? port->gigabits * 1000000000LL : -1), "numa_node",
                  unless_negative(port->numa_node), "lid", unless_negative(port->lid), "pkeys",
                  pkeys, "methods", methods, "addresses", addresses));
    survey->has_xrc |= port->offers[CM_XRC];
    survey->has_lid |= port->lid >= 0;
    advise_on_port(survey->report, port);
}

static void advise_on_host(const struct survey *survey)
{
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};

    getrlimit(RLIMIT_MEMLOCK, &limit);
    if (limit.rlim_cur < AMPLE_MEMLOCK)
        NOTE(survey->report,
             "Raise it with ulimit -l, memlock in limits.conf, or systemd's LimitMEMLOCK.",
             "a rank may lock %llu KiB of memory: RDMA needs a few MiB, and copies the messages "
             "that do not fit in the rest",
             (unsigned long long)limit.rlim_cur / 1024);
    NOTE(survey->report,
         survey->has_xrc || survey->has_lid
             ? "This host would use them: run wireup check before you rely on it."
             : "This host uses neither.",
         "wireup's XRC and InfiniBand addressing have not run on hardware, only on a test double");
}

static bool kernel_has_a_device(void)
{
    glob_t found;
    bool has = glob("/sys/class/infiniband/*", 0, NULL, &found) == 0;

    globfree(&found);
    return has;
}

json_t *info_rdma(struct report *report)
{
    struct survey survey = {report, .ports = json_array()};
    struct settings settings;

    /* As a job does, it loads rdma-core only for a device or on request. */
    if (!kernel_has_a_device() &&
        (settings_load(&settings, NULL) < 0 || !settings.transports_given))
        return survey.ports;
    const struct transport_module *module = module_load("libwireup-verbs.so.0");
    if (!module) {
        if (kernel_has_a_device())
            NOTE(report, "Install rdma-core, and a wireup that was built with it.",
                 "this host has an RDMA device, but wireup cannot use it: %s", error_text());
        return survey.ports;
    }
    const char *trouble = module->list_ports(add_port, &survey);
    if (trouble && kernel_has_a_device())
        NOTE(report, NULL, "%s", trouble);
    if (json_array_size(survey.ports))
        advise_on_host(&survey);
    return survey.ports;
}
