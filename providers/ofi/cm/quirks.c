/* The table of providers. */
#include "ofi/cm/quirks.h"

#include <string.h>
#include <strings.h>

#define ON_TCP \
    .is_software = true, .sends_unattended = true, .inject_may_queue = true, .has_wait_fd = true

static const struct ofi_quirks table[] = {
    {"cxi", .has_wait_fd = true}, /* it may revoke, but nothing here can show that */
    {"efa", .revokes = false},    /* it emulates RMA in software on some devices */
    {"opx", .wants_uuid = true},
    {"psm2", .wants_uuid = true},
    {"psm", .wants_uuid = false}, /* it reads FI_PSM_UUID alone */
    {"verbs", .sends_unattended = true, .auto_progress = true, .revokes = true,
     .has_wait_fd = true},
    {"verbs;ofi_rxm", .sends_unattended = true, .revokes = true, .drops_peers = true,
     .has_wait_fd = true},
    {"psm3", .wants_uuid = true},
    /* Only ofi_rxm honours FI_AV_REMOVE_CLEANUP, so it comes before these providers' own RDM. */
    {"tcp;ofi_rxm", ON_TCP, .drops_peers = true},
    {"tcp", ON_TCP, .prefers_pollfd = true},
    {"net;ofi_rxm", ON_TCP, .drops_peers = true},
    {"net", ON_TCP},
    {"verbs;ofi_rxd", .loses_writes = true},
    {"udp;ofi_rxd", .is_software = true, .loses_writes = true},
    {"sockets", .is_software = true},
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

const struct ofi_quirks *quirks_of(const char *provider)
{
    const struct ofi_quirks *row = table;

    while (row->name && !fits(row, provider))
        row++;
    return row;
}
