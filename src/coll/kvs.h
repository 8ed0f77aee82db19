/* The key-value exchange: values are staged, a fence gathers them all, and lookups are local. */
#ifndef WIREUP_COLL_KVS_H
#define WIREUP_COLL_KVS_H

#include "coll/collective.h"
#include "coll/store.h"

enum { KVS_KEY_MAX = 255, KVS_VALUE_MAX = 64 * MIB };

struct kvs {
    struct collectives *collectives;
    struct store staged, visible;
};

int kvs_publish(struct kvs *kvs, enum wu_scope scope, const char *key, const void *value,
                size_t size);
int kvs_fence(struct kvs *kvs, int64_t deadline);
int kvs_lookup(const struct kvs *kvs, int rank, const char *key, struct reader *value);
void kvs_close(struct kvs *kvs);

#endif
