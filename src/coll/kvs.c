/* The key-value exchange. */
#include "coll/kvs.h"

#include <stdlib.h>

enum { SIZE_BYTES = 8 };

static struct peers *peers_of(const struct kvs *kvs)
{
    return kvs->collectives->proto->peers;
}

int kvs_publish(struct kvs *kvs, enum wu_scope scope, const char *key, const void *value,
                size_t size)
{
    if (strlen(key) > KVS_KEY_MAX)
        return fail(EMSGSIZE, "the key \"%.32s...\" has %zu bytes, and the limit is %d", key,
                    strlen(key), KVS_KEY_MAX);
    if (size > KVS_VALUE_MAX)
        return fail(
            EMSGSIZE,
            "the value of \"%s\" has %zu bytes, and the limit is %d: use wu_broadcast or wu_send",
            key, size, KVS_VALUE_MAX);
    return store_put(&kvs->staged, peers_of(kvs)->rank, (uint8_t)scope, reader_on_text(key),
                     reader_on(value, size));
}

/* Fills in where each rank's records go. `sizes` has room for a number from each. */
static int gather_offsets(struct kvs *kvs, uint8_t *sizes, size_t *offsets, int64_t deadline)
{
    const struct peers *peers = peers_of(kvs);
    struct writer own = writer_on(sizes + (size_t)peers->rank * SIZE_BYTES, SIZE_BYTES);
    struct reader all = reader_on(sizes, (size_t)peers->size * SIZE_BYTES);

    put_number(&own, store_write(&kvs->staged, NULL), SIZE_BYTES);
    int rc = collective_allgather(kvs->collectives, "wu_fence", sizes, SIZE_BYTES, NULL, deadline);
    for (int rank = 0; rc == 0 && rank < peers->size; rank++)
        if (__builtin_add_overflow(offsets[rank], get_number(&all, SIZE_BYTES), &offsets[rank + 1]))
            rc = collective_abort(kvs->collectives, "wu_fence",
                                  fail(EPROTO,
                                       "the sizes up to rank %d's are absurd: every rank must make "
                                       "the same collective calls",
                                       rank));
    return rc;
}

/* A rank that is in another collective seems to name any size at all. */
static int refuse_total(const size_t *offsets, int ranks)
{
    int most = 0;

    for (int rank = 1; rank < ranks; rank++)
        if (offsets[rank + 1] - offsets[rank] > offsets[most + 1] - offsets[most])
            most = rank;
    return fail(ENOMEM,
                "out of memory for the published values, of which rank %d names %zu bytes: publish "
                "less, and check that every rank makes the same collective calls",
                most, offsets[most + 1] - offsets[most]);
}

static int gather_records(struct kvs *kvs, const size_t *offsets, int64_t deadline)
{
    const struct peers *peers = peers_of(kvs);
    uint8_t *all = malloc(offsets[peers->size]);

    if (!all)
        return collective_abort(kvs->collectives, "wu_fence", refuse_total(offsets, peers->size));
    struct writer own =
        writer_on(all + offsets[peers->rank], offsets[peers->rank + 1] - offsets[peers->rank]);
    store_write(&kvs->staged, &own);
    int rc = collective_allgather(kvs->collectives, "wu_fence", all, 0, offsets, deadline);
    for (int rank = 0; rc == 0 && rank < peers->size; rank++)
        if ((rc = store_read(&kvs->visible, rank,
                             reader_on(all + offsets[rank], offsets[rank + 1] - offsets[rank]))) <
            0)
            rc = collective_abort(kvs->collectives, "wu_fence", rc);
    free(all);
    return rc;
}

int kvs_fence(struct kvs *kvs, int64_t deadline)
{
    size_t ranks = (size_t)peers_of(kvs)->size, *offsets = calloc(ranks + 1, sizeof *offsets);
    uint8_t *sizes = calloc(ranks, SIZE_BYTES);
    int rc = offsets && sizes
                 ? gather_offsets(kvs, sizes, offsets, deadline)
                 : collective_abort(kvs->collectives, "wu_fence", fail_memory("a fence"));

    if (rc == 0 && offsets && offsets[ranks])
        rc = gather_records(kvs, offsets, deadline);
    if (rc == 0)
        store_clear(&kvs->staged);
    free(offsets);
    free(sizes);
    return rc;
}

static bool in_scope(const struct peers *peers, const struct record *record)
{
    struct peer_address peer_address;

    if (record->scope == WU_SCOPE_ALL)
        return true;
    bool same_host = record->rank == peers->rank ||
                     (peers_address(peers, record->rank, &peer_address) &&
                      peer_address_same_host(&peers->local.published, &peer_address));
    return same_host == (record->scope == WU_SCOPE_HOST);
}

int kvs_lookup(const struct kvs *kvs, int rank, const char *key, struct reader *value)
{
    const struct record *record = store_find(&kvs->visible, rank, reader_on_text(key));

    if (!record)
        return fail(ENOENT, "rank %d had not published \"%.255s\" by the last wu_fence", rank, key);
    if (!in_scope(peers_of(kvs), record))
        return fail(ENOENT, "rank %d published \"%s\" only for ranks on %s", rank, key,
                    record->scope == WU_SCOPE_HOST ? "its own host" : "other hosts");
    *value = record_value(record);
    return 0;
}

void kvs_close(struct kvs *kvs)
{
    store_clear(&kvs->staged);
    store_clear(&kvs->visible);
}
