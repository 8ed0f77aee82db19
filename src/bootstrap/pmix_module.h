/* What the pmix module gives the library. A call that fails returns PMIx's own words; else NULL. */
#ifndef WIREUP_BOOTSTRAP_PMIX_MODULE_H
#define WIREUP_BOOTSTRAP_PMIX_MODULE_H

#include "util/module.h"

/* PMIx has one client in a process, so these need no handle. */
struct pmix_module {
    struct module_header header;
    /* `local` counts the ranks on this host, or is 0. Call `close` only after success. */
    const char *(*open)(int *rank, int *size, int *local);
    /* Publishes the value and waits for all ranks, until `deadline` (util/clock.h). */
    const char *(*fence)(const char *key, const void *value, size_t size, int64_t deadline,
                         int *timed_out);
    /* *value is from malloc. */
    const char *(*get)(int rank, const char *key, void **value, size_t *size);
    void (*close)(void);
};

#endif
