/* The text of `info`: its sections, a line for each fact. */
#include "result/result.h"

#include "common/terminal.h"

static void print_value(const json_t *value)
{
    if (json_is_string(value))
        print(COLOUR_NONE, "%s", json_string_value(value));
    else if (json_is_integer(value))
        print(COLOUR_NONE, "%lld", json_integer_value(value));
    else if (json_is_boolean(value))
        print(COLOUR_NONE, "%s", json_is_true(value) ? "yes" : "no");
    else
        print(COLOUR_NONE, "none");
}

static void print_section(const char *title, json_t *facts)
{
    const char *name;
    const json_t *value;

    print(COLOUR_BOLD, "%s\n", title);
    json_object_foreach(facts, name, value) {
        print(COLOUR_NONE, "  %-18s ", name);
        print_value(value);
        putchar('\n');
    }
}

static void print_interface(const json_t *interface)
{
    const json_t *addresses = json_object_get(interface, "addresses"), *address;
    size_t index;

    print(COLOUR_NONE, "  %-18s %s, MTU %.0f", field_text(interface, "name"),
          json_is_true(json_object_get(interface, "up")) ? "up" : "down",
          field_number(interface, "mtu"));
    if (field_number(interface, "bits_per_s") > 0)
        print(COLOUR_NONE, ", %g Gbit/s", field_number(interface, "bits_per_s") / 1e9);
    json_array_foreach(addresses, index, address)
        print(COLOUR_NONE, "%s %s", index ? "" : ":", json_string_value(address));
    putchar('\n');
}

static void print_list(const char *title, const json_t *texts)
{
    const json_t *text;
    size_t index;

    json_array_foreach(texts, index, text)
        print(COLOUR_NONE, "%s %s", index ? "," : title, json_string_value(text));
}

static void print_rdma_port(const json_t *port)
{
    const json_t *addresses = json_object_get(port, "addresses"), *address;
    size_t index;

    print(COLOUR_NONE, "  %-18s %s, %s, MTU %.0f", field_text(port, "device"),
          field_text(port, "link"), field_text(port, "state"), field_number(port, "mtu"));
    if (field_number(port, "bits_per_s") > 0)
        print(COLOUR_NONE, ", %g Gbit/s", field_number(port, "bits_per_s") / 1e9);
    if (json_is_integer(json_object_get(port, "lid")))
        print(COLOUR_NONE, ", LID %.0f", field_number(port, "lid"));
    if (json_is_integer(json_object_get(port, "numa_node")))
        print(COLOUR_NONE, ", NUMA node %.0f", field_number(port, "numa_node"));
    print_list("; P_Key", json_object_get(port, "pkeys"));
    print_list("; by", json_object_get(port, "methods"));
    putchar('\n');
    json_array_foreach(addresses, index, address)
        print(COLOUR_NONE, "  %-18s %s\n", "", json_string_value(address));
}

static void print_rdma(const json_t *ports)
{
    const json_t *port;
    size_t index;

    print(COLOUR_BOLD, "RDMA ports\n");
    json_array_foreach(ports, index, port)
        print_rdma_port(port);
    if (!json_array_size(ports))
        print(COLOUR_NONE, "  none\n");
}

static void print_provider(const json_t *provider)
{
    print(COLOUR_NONE, "  %-18s ", field_text(provider, "name"));
    if (json_is_string(json_object_get(provider, "endpoint")))
        print(COLOUR_NONE, "%s on %s: ", field_text(provider, "endpoint"),
              field_text(provider, "domains"));
    if (!json_is_true(json_object_get(provider, "usable")))
        print(COLOUR_NONE, "not usable: %s\n", field_text(provider, "reason"));
    else if (json_is_true(json_object_get(provider, "software")))
        print(COLOUR_NONE, "usable on request, since it drives no device\n");
    else
        print(COLOUR_NONE, "usable\n");
}

static void print_libfabric(const json_t *libfabric)
{
    const json_t *provider;
    size_t index;

    if (!json_is_string(json_object_get(libfabric, "version"))) {
        print(COLOUR_BOLD, "libfabric\n");
        print(COLOUR_NONE, "  not loaded: %s\n", field_text(libfabric, "reason"));
        return;
    }
    print(COLOUR_BOLD, "libfabric %s\n", field_text(libfabric, "version"));
    json_array_foreach(json_object_get(libfabric, "providers"), index, provider)
        print_provider(provider);
}

static void print_info(const json_t *root)
{
    const json_t *host = json_array_get(json_object_get(root, "results"), 0), *interface;
    const json_t *interfaces = json_object_get(host, "interfaces");
    size_t index;

    print(COLOUR_NONE, "wireup %s on %s, Linux %s\n", field_text(root, "version"),
          field_text(host, "host"), field_text(host, "kernel"));
    print(COLOUR_BOLD, "Interfaces\n");
    json_array_foreach(interfaces, index, interface)
        print_interface(interface);
    print_rdma(json_object_get(host, "rdma"));
    print_libfabric(json_object_get(host, "libfabric"));
    print_section("Namespaces", json_object_get(host, "namespaces"));
    print_section("Limits", json_object_get(host, "limits"));
    print_section("Shared memory", json_object_get(host, "shared_memory"));
    print_section("Launcher", json_object_get(host, "launcher"));
}

const struct layout info_layout = {.print = print_info};
