/* What concerns libfabric as a whole: starting it, its errors, and choosing a provider. */
#ifndef WIREUP_PROVIDERS_OFI_CM_LIBRARY_H
#define WIREUP_PROVIDERS_OFI_CM_LIBRARY_H

#include "net/address.h"
#include "ofi/cm/quirks.h"
#include "util/error.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

/* Never fi_version(): the version asked for sets the sizes of structs. */
#define FABRIC_API FI_VERSION(1, 17)

enum { UUID_SIZE = 16, FABRIC_ADDRESSES_MAX = 16 };

/* What libfabric reads from the environment when it is first used, and so holds for the process. */
struct ofi_env {
    bool drops_peers; /* fi_av_remove closes hidden connections */
    bool uncached;    /* closing a registration does deregister */
};

/* Starts libfabric, unless it has started. Variables that are set are left as they are. */
struct ofi_env ofi_start(int ranks, const uint8_t uuid[UUID_SIZE], bool for_transport);

/* Sets the error text, ending with what libfabric's negative `result` means. Gives an errno. */
int ofi_error(ssize_t result, const char *format, ...) PRINTF_LIKE(2, 3);
#define fail_fabric(...) error_negate(ofi_error(__VA_ARGS__))

/* Closes an object unless it is NULL, and makes it so. */
#define CLOSE_FID(object) ((object) ? (void)fi_close(&(object)->fid) : (void)0, (object) = NULL)

const char *endpoint_type_name(enum fi_ep_type type);

/* Adds `item` to the list unless it is there. The separator ends with a space. */
void append_once(char *list, size_t capacity, const char *separator, const char *item);

/* Appends the providers that this host has: "tcp (msg), tcp;ofi_rxm (rdm)". */
void ofi_append_providers(char *text, size_t capacity);

/* False unless the bytes are an IP socket address. */
bool ofi_ip(const struct fi_info *info, const void *bytes, struct address *address);

struct ofi_query {
    uint32_t version;
    const struct fi_info *hints; /* with the provider's name, if one is asked for */
    const char *device, *interfaces;
    bool is_local; /* the whole job is on this host */
    bool needs_hardware;
    int rank;
};

struct ofi_selection {
    struct fi_info *info; /* the caller's to free */
    /* Every IP address that the provider has and the query allows, best first. */
    struct address addresses[FABRIC_ADDRESSES_MAX];
    int address_count;
};

/* -EINVAL if what was named is not there, and -ENODEV if nothing was named and nothing fits. */
int ofi_select(const struct ofi_query *query, struct ofi_selection *selection);

#endif
