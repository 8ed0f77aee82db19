/* The key-value exchange: values are staged, a fence gathers them all, and lookups are local. */
#ifndef WIREUP_COLL_EXCHANGE_H
#define WIREUP_COLL_EXCHANGE_H

#include "coll/collective.h"
#include "coll/store.h"

enum { EXCHANGE_KEY_MAX = 255, EXCHANGE_VALUE_MAX = 64 * MIB };

struct exchange {
    struct collectives *collectives;
    struct store staged, visible;
};

int exchange_publish(struct exchange *exchange, enum wu_scope scope, const char *key,
                     const void *value, size_t size);
int exchange_fence(struct exchange *exchange, int64_t deadline);
int exchange_lookup(const struct exchange *exchange, int rank, const char *key,
                    struct reader *value);
void exchange_close(struct exchange *exchange);

#endif
