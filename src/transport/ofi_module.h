/* What libwireup-fabric exports beside its public calls. */
#ifndef WIREUP_TRANSPORT_OFI_MODULE_H
#define WIREUP_TRANSPORT_OFI_MODULE_H

#include "transport/transport.h"

/* One provider with one type of endpoint. */
struct provider_summary {
    const char *name, *endpoint, *domains;
    const char *why_not; /* NULL if the transport can use it */
    bool is_software;
};

struct fabric_module {
    struct transport_module base;
    /* Calls `visit` for each provider. Returns libfabric's version, as major << 16 | minor. */
    uint32_t (*list_providers)(void (*visit)(void *arg, const struct provider_summary *summary),
                               void *arg);
};

uint32_t ofi_list_providers(void (*visit)(void *arg, const struct provider_summary *summary),
                            void *arg);

#endif
