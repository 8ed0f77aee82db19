/* A libfabric provider that takes the name in STRICT_PROVIDER, and enforces the rules that the
 * manual gives for it. tcp;ofi_rxm moves the data: the objects are its own, with calls replaced.
 * A broken rule aborts the process. It serves one thread. */
#ifndef TESTS_DOUBLES_FABRIC_STRICT_H
#define TESTS_DOUBLES_FABRIC_STRICT_H

#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { UUID_BYTES = 16 };

struct persona {
    const char *name;
    uint64_t mode;
    int memory_mode;
    int tag_bits;
    enum { UUID_NONE, UUID_IN_KEY, UUID_IN_VARIABLE } uuid;
    bool has_descriptor;
};

extern const struct persona *persona;

/* The most that the process has had at once. Each domain prints it as it closes. */
extern struct peak_use {
    size_t receives, registered;
} peak_use;

_Noreturn void violation(const char *what);

static inline void demand(bool condition, const char *otherwise)
{
    if (!condition)
        violation(otherwise);
}

/* Points `table` at a copy, and leaves the original in `real`. */
#define REPLACE(table, real, ...)             \
    do {                                      \
        static __typeof__(*(table)) replaced; \
        (real) = (table);                     \
        replaced = *(table);                  \
        __VA_ARGS__;                          \
        (table) = &replaced;                  \
    } while (0)

/* provider.c: what the real provider is to be told in place of `info`. The caller frees it. */
struct fi_info *real_info(const struct fi_info *info);

/* names.c */
void names_set_uuid(const struct fi_info *info);
void names_guard_endpoint(struct fid_ep *endpoint);
void names_guard_vector(struct fid_av *vector);

/* memory.c */
void memory_guard(struct fid_domain *domain);
void memory_check(void *descriptor, const void *buffer, size_t size, uint64_t access);
uint64_t memory_offset(uint64_t address, uint64_t key);
bool memory_is_bound(const struct fid *endpoint);

/* data.c */
void data_guard_endpoint(struct fid_ep *endpoint);
void data_guard_queue(struct fid_cq *queue);

#endif
