/* The key-value store: values are staged, a fence gathers them all, and lookups are local. */
#ifndef WIREUP_COLL_KVS_H
#define WIREUP_COLL_KVS_H

#include "coll/collective.h"

/* All zeros is empty. */
struct kvs_records {
    struct kvs_record **buckets;
    size_t capacity, count;
};

struct kvs {
    struct collectives *collectives;
    struct kvs_records staged;  /* by this rank, since the last fence */
    struct kvs_records visible; /* every rank's, up to the last fence */
};

int kvs_publish(struct kvs *kvs, enum wu_scope scope, const char *key, const void *value,
                size_t size);
int kvs_fence(struct kvs *kvs, int64_t deadline);
int kvs_lookup(const struct kvs *kvs, int rank, const char *key, struct reader *value);
void kvs_close(struct kvs *kvs);

#endif
