/* What fi_getinfo does not say about a provider. One without a row has none of these. */
#ifndef WIREUP_PROVIDERS_OFI_CM_QUIRKS_H
#define WIREUP_PROVIDERS_OFI_CM_QUIRKS_H

#include "util/util.h"

struct ofi_quirks {
    const char *name;
    bool is_software;      /* it needs no device, so it is used only on request */
    bool is_local;         /* it reaches no other host */
    bool wants_uuid;       /* as the authorisation key */
    bool sends_unattended; /* a send that has completed locally needs no further progress */
    bool inject_may_queue; /* an inject may wait behind a large transfer, unseen */
    bool auto_progress;    /* its device answers while the process is outside libfabric */
    bool revokes;          /* closing a registration stops even an access that has begun */
    bool drops_peers;      /* fi_av_remove stops all transfers with that peer */
    bool has_wait_fd;    /* its wait descriptor covers all that needs progress, without a thread */
    bool prefers_pollfd; /* in 1.17 it is faster with FI_WAIT_POLLFD */
    bool loses_writes;   /* a receive that takes a held-back send misdirects a write under way */
    size_t packet_size;  /* 0: the usual */
};

/* The rows are in order of preference, so these pointers compare. Never NULL. */
const struct ofi_quirks *quirks_of(const char *provider);

#endif
