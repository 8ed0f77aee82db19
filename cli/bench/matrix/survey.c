/* Collects each host's inventory. */
#include "bench/matrix/survey.h"

#include "bench/matrix/hardware.h"
#include "bench/matrix/pair_test.h"

#include "util/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

/* A reply must fit one packet, so a host with more ports is asked again. */
enum { PORTS_PER_REPLY = 4, REPLIES_MAX = 8 };

struct tcp_counts survey_count_tcp(void)
{
    struct tcp_counts counts = {NONE, NONE};
    FILE *file = fopen("/proc/net/snmp", "re");
    char names[1024], values[1024], *more_names, *more_values;

    /* Each protocol has a line of names, and then one of values. */
    while (file && fgets(names, sizeof names, file) && fgets(values, sizeof values, file)) {
        const char *name = strtok_r(names, " ", &more_names);
        const char *value = strtok_r(values, " ", &more_values);
        for (bool is_tcp = name && strcmp(name, "Tcp:") == 0; is_tcp && name && value;
             name = strtok_r(NULL, " ", &more_names), value = strtok_r(NULL, " ", &more_values)) {
            if (strcmp(name, "OutSegs") == 0)
                counts.segments = strtoll(value, NULL, 10);
            else if (strcmp(name, "RetransSegs") == 0)
                counts.retransmitted = strtoll(value, NULL, 10);
        }
    }
    if (file)
        fclose(file);
    return counts;
}

static int64_t increase(int64_t before, int64_t after)
{
    return before < 0 || after < before ? NONE : after - before;
}

static struct host_inventory survey_host(struct tcp_counts before, size_t first_port)
{
    struct local_ports rdma = ports_list_rdma(), interfaces = ports_list_interfaces();
    struct tcp_counts after = survey_count_tcp();
    struct utsname system = {0};

    uname(&system);
    struct host_inventory host = {.kernel = keep_text(system.release),
                                  .tcp_segments = increase(before.segments, after.segments),
                                  .tcp_retransmitted =
                                      increase(before.retransmitted, after.retransmitted)};
    for (size_t i = first_port;
         i < rdma.count + interfaces.count && host.ports.count < PORTS_PER_REPLY; i++)
        *ARRAY_ADD(host.ports) = i < rdma.count
                                     ? hardware_of_rdma_port(rdma.all[i].name)
                                     : hardware_of_interface(interfaces.all[i - rdma.count].name);
    free(rdma.all);
    free(interfaces.all);
    return host;
}

void survey_reply(struct coordinator *coordinator, struct tcp_counts before, int first_port)
{
    struct host_inventory host = survey_host(before, (size_t)first_port);

    coordinator_reply(coordinator, host_inventory_fields, &host);
    free(host.ports.all);
}

/* Asks the hosts that have filled all their replies so far. */
static void collect_more(struct coordinator *coordinator, struct tcp_counts before,
                         struct matrix_result *matrix, size_t first_port)
{
    struct pair_order order = {.kind = ORDER_INVENTORY, .first_port = (int)first_port};

    array_each(host, matrix->inventory)
        if (host->rank > 0 && host->ports.count == first_port)
            coordinator_order(coordinator, host->rank, pair_order_fields, &order);
    double deadline = now() + coordinator->limit;
    array_each(host, matrix->inventory) {
        struct host_inventory part;
        if (host->ports.count != first_port)
            continue;
        if (host->rank == 0)
            part = survey_host(before, first_port);
        else if (!coordinator_collect(coordinator, host->rank, deadline, RANK_DIED,
                                      host_inventory_fields, &part))
            continue;
        host->kernel = or_empty(part.kernel);
        host->tcp_segments = part.tcp_segments;
        host->tcp_retransmitted = part.tcp_retransmitted;
        array_each(port, part.ports)
            *ARRAY_ADD(host->ports) = *port;
        free(part.ports.all);
    }
}

void survey_collect(struct coordinator *coordinator, struct tcp_counts before,
                    struct result *result)
{
    for (int rank = 0; rank < coordinator->size; rank++)
        if (coordinator_is_first_on_host(coordinator, rank))
            *ARRAY_ADD(result->matrix.inventory) = (struct host_inventory){
                rank, keep_text(wu_peer_info(coordinator->job, rank, "host")), "", NONE, NONE, {0}};
    for (size_t i = 0; i < REPLIES_MAX; i++)
        collect_more(coordinator, before, &result->matrix, i * PORTS_PER_REPLY);
}
