/* The table of providers. */
#include "ofi/cm/quirks.h"

#include <string.h>
#include <strings.h>

#define ON_TCP \
    .is_software = true, .sends_unattended = true, .inject_may_queue = true, .has_wait_fd = true

#define PSM3                                                                       \
    .uuid_way = UUID_AS_AUTH_KEY, .uuid_variable = "FI_PSM3_UUID", .aborts = true, \
    .needs_subnet = true, .may_block_in_writes = true

static const struct ofi_quirks table[] = {
    /* It may revoke, but nothing here can show that. */
    {"cxi", .has_wait_fd = true, .may_miss_wakeups = true, .reuses_keys = true, .needs_vni = true,
     .pins_memory = true},
    {"efa", .pins_memory = true}, /* it does not revoke, since on some devices it emulates RMA */
    /* In libfabric's own order. Newer adapters have only opx. */
    {"psm2", .uuid_way = UUID_AS_AUTH_KEY, .uuid_variable = "FI_PSM2_UUID", .aborts = true},
    {"opx", .uuid_way = UUID_AT_DOMAIN, .uuid_variable = "FI_OPX_UUID",
     .unit_variable = "FI_OPX_HFI_SELECT"},
    {"psm", .uuid_way = UUID_AT_START, .uuid_variable = "FI_PSM_UUID"},
    {"verbs", .sends_unattended = true, .auto_progress = true, .revokes = true,
     .has_wait_fd = true},
    {"verbs;ofi_rxm", .sends_unattended = true, .revokes = true, .drops_peers = true,
     .has_wait_fd = true},
    {"psm3", PSM3},
    /* Only ofi_rxm honours FI_AV_REMOVE_CLEANUP, so it comes before these providers' own RDM. */
    {"tcp;ofi_rxm", ON_TCP, .drops_peers = true},
    {"tcp", ON_TCP, .prefers_pollfd = true},
    {"net;ofi_rxm", ON_TCP, .drops_peers = true},
    {"net", ON_TCP},
    {"psm3", PSM3, .is_software = true, .is_over_sockets = true},
    {"verbs;ofi_rxd", .loses_writes = true},
    {"udp;ofi_rxd", .is_software = true, .loses_writes = true},
    {"sockets", .is_software = true, .only_queues = true},
    /* Above its inject size, a send waits for the receiver. */
    {"shm", .is_software = true, .is_local = true, .sends_unattended = true, .packet_size = 4096},
    {"sm2", .is_software = true, .is_local = true},
    {"ofi_rxd", .loses_writes = true}, /* on any other provider */
    {NULL, .has_wait_fd = false},
};

/* A row for a layer, whose name starts with "ofi_", fits it on any provider. */
static bool fits(const struct ofi_quirks *row, const char *provider)
{
    const char *below = strrchr(provider, ';');
    bool is_layer = strncmp(row->name, "ofi_", 4) == 0;

    return strcasecmp(row->name, is_layer && below ? below + 1 : provider) == 0;
}

static const struct ofi_quirks *find_row(const char *provider, bool is_over_sockets)
{
    const struct ofi_quirks *row = table;

    while (row->name && !(fits(row, provider) && row->is_over_sockets == is_over_sockets))
        row++;
    return row;
}

/* With several interfaces, psm3 also has a fabric such as "autoselect_one:TCP-...;TCP-...". */
const struct ofi_quirks *quirks_of(const char *provider, const char *fabric)
{
    const struct ofi_quirks *row =
        find_row(provider, fabric && (strstr(fabric, "TCP-") || strstr(fabric, "UDP-")));

    return row->name ? row : find_row(provider, false);
}
