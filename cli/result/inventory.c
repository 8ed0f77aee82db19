/* The fields of a host's inventory, on the wire and in JSON. */
#include "result/inventory.h"

static const struct field port_fields[] = {
    FIELD(struct port_inventory, device),
    FIELD(struct port_inventory, nic, .optional = true),
    FIELD(struct port_inventory, driver, .optional = true),
    FIELD(struct port_inventory, firmware, .optional = true),
    FIELD(struct port_inventory, mbit_per_s, .optional = true),
    FIELD(struct port_inventory, width, .optional = true),
    FIELD(struct port_inventory, pcie, .optional = true),
    FIELD(struct port_inventory, numa_node, .optional = true),
    FIELD(struct port_inventory, mtu, .optional = true),
    {0}};

const struct field host_inventory_fields[] = {
    FIELD(struct host_inventory, rank),
    FIELD(struct host_inventory, host),
    FIELD(struct host_inventory, kernel),
    FIELD(struct host_inventory, tcp_segments, .optional = true),
    FIELD(struct host_inventory, tcp_retransmitted, .optional = true),
    FIELD_RECORDS(struct host_inventory, ports, port_fields),
    {0}};
