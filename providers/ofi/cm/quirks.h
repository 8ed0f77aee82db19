/* What fi_getinfo does not say about a provider. One without a row has none of these. */
#ifndef WIREUP_PROVIDERS_OFI_CM_QUIRKS_H
#define WIREUP_PROVIDERS_OFI_CM_QUIRKS_H

#include "util/util.h"

/* How a provider is told the job's UUID, with which it keeps jobs apart. */
enum uuid_way { UUID_UNUSED, UUID_AT_START, UUID_AS_AUTH_KEY, UUID_AT_DOMAIN };

struct ofi_quirks {
    const char *name;
    const char *uuid_variable; /* a value that the user has set there wins */
    const char *unit_variable; /* it takes its adapter from this, and not from the domain */
    size_t packet_size;        /* 0: the usual */
    enum uuid_way uuid_way;

    bool is_software;      /* it needs no device, so it is used only on request */
    bool is_over_sockets;  /* this row is only for its fabrics TCP-... and UDP-... */
    bool is_local;         /* it reaches no other host */
    bool sends_unattended; /* a send that has completed locally needs no further progress */
    bool inject_may_queue; /* an inject may wait behind a large transfer, unseen */
    bool only_queues;      /* a send starts only when the CQ is next read */
    bool auto_progress;    /* its device answers while the process is outside libfabric */
    bool revokes;          /* closing a registration stops even an access that has begun */
    bool drops_peers;      /* fi_av_remove stops all transfers with that peer */
    bool has_wait_fd;    /* its wait descriptor covers all that needs progress, without a thread */
    bool prefers_pollfd; /* in 1.17 it is faster with FI_WAIT_POLLFD */
    bool loses_writes;   /* a receive that takes a held-back send misdirects a write under way */
    bool aborts;         /* when it cannot connect to a peer; see psm.c */
    bool needs_subnet;   /* its fabric is a subnet, and it aborts on a peer in another */
    bool may_block_in_writes; /* unless it has FI_PSM3_TAGGED_RMA */
    bool may_miss_wakeups;    /* its manual advises a time limit on every sleep */
    bool reuses_keys;         /* a stale key may fit a new registration, unless it is told not to */
    bool pins_memory;         /* so that registering costs more than copying a middling message */
    bool needs_vni;           /* without one, fi_domain gives -FI_ENOSYS */
};

/* The rows are in order of preference, so these pointers compare. Never NULL. `fabric` is the
 * name of one of the provider's fabrics, or NULL. */
const struct ofi_quirks *quirks_of(const char *provider, const char *fabric);

/* The version to ask of a library of this version: 1.18 at most, since it sets the sizes of
 * structs, which grow later. Below 1.18, efa leaves the RDMA of some devices unused, and aborts on
 * others. */
static inline uint32_t quirks_api_version(uint32_t loaded)
{
    const uint32_t newest = 1 << 16 | 18;

    return loaded < newest ? loaded : newest;
}

#endif
