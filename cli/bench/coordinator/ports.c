/* This host's RDMA ports and network interfaces. */
#include "bench/coordinator/ports.h"

#include "output/report.h"

#include "net/interfaces.h"
#include "util/settings.h"
#include "util/text.h"

#include <fnmatch.h>
#include <glob.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define RDMA_ROOT "/sys/class/infiniband/"

/* A reply must fit one packet. */
enum { PORTS_MAX = 16, COUNTERS_MAX = 16 };

/* From a path at or below a port's directory, as the device setting has it: "mlx5_0:1". */
static struct words rdma_port_name(const char *path)
{
    const char *device = path + strlen(RDMA_ROOT), *number = strstr(device, "/ports/");
    struct words name;

    snprintf(name.text, sizeof name.text, "%.*s:%.*s", (int)(number - device), device,
             (int)strcspn(number + strlen("/ports/"), "/"), number + strlen("/ports/"));
    return name;
}

static bool allows_rdma(const struct settings *settings, const char *port)
{
    size_t length = strlen(settings->device);

    if (length && (strncmp(port, settings->device, length) != 0 || port[length] != ':'))
        return false;
    if (settings->device_port && strtol(port + length + 1, NULL, 10) != settings->device_port)
        return false;
    for (int i = 0; i < settings->transport_count; i++)
        if (settings->transports[i] == TRANSPORT_VERBS)
            return true;
    return false;
}

/* Not so an EFA or a usNIC, which only libfabric drives. */
static bool has_queue_pairs(const char *port)
{
    char *path = new_text(RDMA_ROOT "%.*s/node_type", (int)strcspn(port, ":"), port);
    char type[32];
    bool has = text_read_file(path, type, sizeof type) > 0 &&
               (strstr(type, ": CA") || strstr(type, ": RNIC"));

    free(path);
    return has;
}

static json_t *list_rdma(const struct settings *settings)
{
    json_t *ports = json_array();
    glob_t found = {0};
    char state[32];

    glob(RDMA_ROOT "*/ports/*/state", 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc && json_array_size(ports) < PORTS_MAX; i++) {
        struct words name = rdma_port_name(found.gl_pathv[i]);
        if (text_read_file(found.gl_pathv[i], state, sizeof state) > 0 && strstr(state, "ACTIVE") &&
            allows_rdma(settings, name.text) && has_queue_pairs(name.text))
            json_array_append_new(ports, json_pack("{so}", "name", report_string(name.text)));
    }
    globfree(&found);
    return ports;
}

static json_t *subnet_of(const struct interface *interface)
{
    struct address subnet = interface->address;
    bool v4 = subnet.any.sa_family == AF_INET;
    uint8_t *bytes = v4 ? (uint8_t *)&subnet.v4.sin_addr : subnet.v6.sin6_addr.s6_addr;
    char text[ADDRESS_TEXT_MAX];

    for (int bit = interface->prefix; bit < (v4 ? 32 : 128); bit++)
        bytes[bit / 8] &= (uint8_t) ~(0x80 >> bit % 8);
    return json_sprintf("%s/%d", address_ip_text(&subnet, text), interface->prefix);
}

static bool leads_out(const struct settings *settings, const struct interface *interface)
{
    return !address_is_loopback(&interface->address) &&
           !address_is_link_local(&interface->address) &&
           interfaces_filter_accepts(settings->interfaces, interface);
}

static json_t *list_interfaces(const struct settings *settings)
{
    json_t *ports = json_array(), *seen = json_object();
    struct interfaces known;
    char text[ADDRESS_TEXT_MAX];

    interfaces_load(&known);
    for (int i = 0; i < known.count && json_array_size(ports) < PORTS_MAX; i++) {
        const struct interface *each = &known.all[i];
        /* A container's own interface may have such a name, and is then its only one. */
        bool inward = interface_is_for_containers(each->name) && !*settings->interfaces &&
                      json_array_size(ports);
        if (!leads_out(settings, each) || inward || json_object_get(seen, each->name))
            continue;
        json_object_set_new_nocheck(seen, each->name, json_true());
        json_array_append_new(ports, json_pack("{so ss so}", "name", report_string(each->name),
                                               "address", address_ip_text(&each->address, text),
                                               "subnet", subnet_of(each)));
    }
    interfaces_free(&known);
    json_decref(seen);
    return ports;
}

json_t *ports_list(void)
{
    struct settings settings;

    settings_load(&settings, NULL);
    return json_pack("{so so}", "rdma", list_rdma(&settings), "ip", list_interfaces(&settings));
}

json_t *ports_addresses(const char *interface)
{
    json_t *addresses = json_array();
    struct settings settings;
    struct interfaces known;
    char text[ADDRESS_TEXT_MAX];

    settings_load(&settings, NULL);
    interfaces_load(&known);
    for (int i = 0; i < known.count && json_array_size(addresses) < PORTS_MAX; i++)
        if (leads_out(&settings, &known.all[i]) &&
            (!interface || strcmp(known.all[i].name, interface) == 0))
            json_array_append_new(addresses,
                                  json_string(address_ip_text(&known.all[i].address, text)));
    interfaces_free(&known);
    return addresses;
}

/* ---- Counters ---- */

static void keep_counter(json_t *counters, const char *port, const char *name, const char *text)
{
    long value;

    if (!text_to_int(text, 0, LONG_MAX, &value))
        return;
    if (!json_object_get(counters, port))
        json_object_set_new(counters, port, json_object());
    json_object_set_new(json_object_get(counters, port), name, json_integer(value));
}

/* Unlike /sys, this file always follows the reader's network namespace. */
static void read_interfaces(json_t *counters)
{
    static const char *const columns[] = {
        [2] = "rx_errors",       [3] = "rx_dropped",        [4] = "rx_fifo_errors",
        [5] = "rx_frame_errors", [10] = "tx_errors",        [11] = "tx_dropped",
        [12] = "tx_fifo_errors", [14] = "tx_carrier_errors"};
    FILE *file = fopen("/proc/net/dev", "re");
    char line[512], *rest;

    while (file && fgets(line, sizeof line, file)) {
        const char *port = strchr(line, ':') ? strtok_r(line, " :", &rest) : NULL, *value;
        for (size_t i = 0; port && i < COUNT_OF(columns) && (value = strtok_r(NULL, " ", &rest));
             i++)
            if (columns[i])
                keep_counter(counters, port, columns[i], value);
    }
    if (file)
        fclose(file);
}

/* Each driver has names of its own. */
static bool counts_trouble(const char *name)
{
    static const char *const patterns[] = {"*err*",     "*discard*",  "*drop*",    "link_downed",
                                           "out_of_*",  "*rnr*",      "*timeout*", "*retry*",
                                           "*retrans*", "duplicate*", "*cnp*",     "*ecn_marked*"};

    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        if (fnmatch(patterns[i], name, FNM_CASEFOLD) == 0)
            /* Closing a queue pair flushes its receives, and a test closes many. */
            return !strstr(name, "flush") && !strstr(name, "cqe_error");
    return false;
}

static void read_rdma(json_t *counters)
{
    glob_t found = {0};
    char text[32];

    glob(RDMA_ROOT "*/ports/*/*counters/*", 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *path = found.gl_pathv[i], *name = strrchr(path, '/') + 1;
        if (counts_trouble(name) && text_read_file(path, text, sizeof text) > 0)
            keep_counter(counters, rdma_port_name(path).text, name, text);
    }
    globfree(&found);
}

json_t *ports_read_counters(void)
{
    json_t *counters = json_object();

    read_interfaces(counters);
    read_rdma(counters);
    return counters;
}

static void insert_by_increase(json_t *risen, const char *port, const char *name,
                               json_int_t increase)
{
    size_t place = 0;

    while (json_integer_value(json_array_get(json_array_get(risen, place), 2)) >= increase)
        place++;
    json_array_insert_new(risen, place, json_pack("[ssI]", port, name, increase));
    json_array_remove(risen, COUNTERS_MAX);
}

json_t *ports_risen_counters(const json_t *before)
{
    json_t *after = ports_read_counters(), *risen = json_array(), *counters, *value;
    const char *port, *name;

    json_object_foreach(after, port, counters) {
        json_object_foreach(counters, name, value) {
            const json_t *old = json_object_get(json_object_get(before, port), name);
            if (old && json_integer_value(value) > json_integer_value(old))
                insert_by_increase(risen, port, name,
                                   json_integer_value(value) - json_integer_value(old));
        }
    }
    json_decref(after);
    return risen;
}
