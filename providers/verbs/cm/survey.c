/* Describes this host's RDMA ports for `wireup info`. */
#include "util/error.h"
#include "verbs/cm/port.h"

/* As a job with no settings would find it. */
static const char *problem_of(struct verbs_port *port)
{
    static const struct settings none = {.gid_index = -1, .cm = CM_ANY};
    struct verbs_port *usable;

    return ports_usable(&(struct verbs_ports){.all = port, .count = 1}, &none, &usable, 1) < 0
               ? error_text()
               : NULL;
}

static void summarize(struct verbs_port *port, void (*show)(void *, const struct port_summary *),
                      void *arg)
{
    const struct port_info *info = &port->info;
    char texts[SOURCES_MAX][SOURCE_TEXT_MAX];
    const char *addresses[SOURCES_MAX];
    struct port_summary summary = {.name = info->name,
                                   .link = link_kind_name(info->kind),
                                   .state = ibv_port_state_str(port->attr.state),
                                   .mtu = 128 << info->mtu,
                                   .gigabits = (int)info->gigabits,
                                   .numa_node = port->device->numa_node,
                                   .lid = info->kind == LINK_INFINIBAND ? info->lid : -1,
                                   .address_count = info->source_count,
                                   .addresses = addresses,
                                   .pkey_count = info->pkey_count,
                                   .pkeys = info->pkeys};

    for (int i = 0; i < info->source_count; i++)
        addresses[i] = source_text(&info->sources[i], texts[i]);
    for (enum cm_method method = 0; method < CM_METHODS; method++)
        summary.offers[method] = !port_rules_out(port, method);
    summary.problem = problem_of(port);
    show(arg, &summary);
}

const char *verbs_list_ports(void (*show)(void *arg, const struct port_summary *port), void *arg)
{
    struct verbs_ports ports;
    int rc = ports_load(&ports, -1);

    for (int i = 0; rc == 0 && i < ports.count; i++)
        summarize(&ports.all[i], show, arg);
    if (rc == 0 && *ports.unopened)
        rc = fail(EACCES, "%s: check the rights to /dev/infiniband", ports.unopened);
    ports_free(&ports);
    return rc < 0 ? error_text() : NULL;
}
