/* A hash table of published values, and the fence that exchanges them. */
#include "coll/kvs.h"

#include <stdlib.h>

enum { KVS_KEY_MAX = 255, KVS_VALUE_MAX = 64 * MIB };
enum { FIRST_CAPACITY = 16, RECORD_OVERHEAD = 6, SIZE_BYTES = 8 };

struct kvs_record {
    struct kvs_record *next;
    int rank;
    uint32_t value_size;
    uint8_t scope, key_size;
    uint8_t bytes[]; /* the key, then the value */
};

/* ---- The table, by rank and key ---- */

static struct reader key_of(const struct kvs_record *record)
{
    return reader_on(record->bytes, record->key_size);
}

static struct reader record_value(const struct kvs_record *record)
{
    return reader_on(record->bytes + record->key_size, record->value_size);
}

/* The link that points to this record, or the null one at the end of its chain. */
static struct kvs_record **link_to(const struct kvs_records *records, int rank, struct reader key)
{
    uint64_t hash = UINT64_C(0xcbf29ce484222325) ^ (uint32_t)rank; /* FNV-1a */

    for (size_t i = 0; i < key.left; i++)
        hash = (hash * UINT64_C(0x100000001b3)) ^ key.at[i];
    hash *= UINT64_C(0x9e3779b97f4a7c15);

    struct kvs_record **link = &records->buckets[(hash >> 32) % records->capacity];
    while (*link && ((*link)->rank != rank || (*link)->key_size != key.left ||
                     memcmp((*link)->bytes, key.at, key.left) != 0))
        link = &(*link)->next;
    return link;
}

static bool grow(struct kvs_records *records)
{
    struct kvs_records larger = {.capacity =
                                     records->capacity ? 2 * records->capacity : FIRST_CAPACITY,
                                 .count = records->count};

    larger.buckets = calloc(larger.capacity, sizeof(struct kvs_record *));
    if (!larger.buckets)
        return false;
    for (size_t i = 0; i < records->capacity; i++) {
        for (struct kvs_record *record = records->buckets[i], *next; record; record = next) {
            next = record->next;
            record->next = NULL;
            *link_to(&larger, record->rank, key_of(record)) = record;
        }
    }
    free(records->buckets);
    *records = larger;
    return true;
}

/* Replaces any earlier value. The two sizes must fit a record's fields. */
static int records_put(struct kvs_records *records, int rank, uint8_t scope, struct reader key,
                       struct reader value)
{
    struct kvs_record *record = malloc(sizeof *record + key.left + value.left);

    if (!record || (records->count == records->capacity && !grow(records))) {
        free(record);
        return fail_memory("a published value");
    }
    struct kvs_record **link = link_to(records, rank, key), *old = *link;
    *record = (struct kvs_record){.next = old ? old->next : NULL,
                                  .rank = rank,
                                  .scope = scope,
                                  .key_size = (uint8_t)key.left,
                                  .value_size = (uint32_t)value.left};
    get_bytes(&key, record->bytes, record->key_size);
    get_bytes(&value, record->bytes + record->key_size, record->value_size);
    *link = record;
    records->count += !old;
    free(old);
    return 0;
}

static const struct kvs_record *records_get(const struct kvs_records *records, int rank,
                                            struct reader key)
{
    return records->count ? *link_to(records, rank, key) : NULL;
}

static void records_clear(struct kvs_records *records)
{
    for (size_t i = 0; i < records->capacity; i++) {
        for (struct kvs_record *record = records->buckets[i], *next; record; record = next) {
            next = record->next;
            free(record);
        }
    }
    free(records->buckets);
    *records = (struct kvs_records){0};
}

/* Writes every record, less its rank, and returns their size. With no writer, it only counts. */
static size_t records_write(const struct kvs_records *records, struct writer *writer)
{
    size_t size = 0;

    for (size_t i = 0; i < records->capacity; i++) {
        for (const struct kvs_record *record = records->buckets[i]; record; record = record->next) {
            size += (size_t)RECORD_OVERHEAD + record->key_size + record->value_size;
            if (!writer)
                continue;
            put_number(writer, record->scope, 1);
            put_sized(writer, record->bytes, record->key_size, 1);
            put_sized(writer, record_value(record).at, record->value_size, 4);
        }
    }
    return size;
}

/* Adds what records_write wrote at that rank. */
static int records_read(struct kvs_records *records, int rank, struct reader reader)
{
    while (reader.left) {
        uint8_t scope = (uint8_t)get_number(&reader, 1);
        struct reader key = get_sized(&reader, 1), value = get_sized(&reader, 4);
        int rc = reader.bad ? fail(EPROTO, "the values of rank %d are malformed", rank)
                            : records_put(records, rank, scope, key, value);
        if (rc < 0)
            return rc;
    }
    return 0;
}

/* ---- Publishing and looking up ---- */

static int own_rank(const struct kvs *kvs)
{
    return member_rank(kvs->collectives, kvs->collectives->index);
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
    return records_put(&kvs->staged, own_rank(kvs), (uint8_t)scope, reader_on_text(key),
                       reader_on(value, size));
}

/* Fills in where each rank's records go. `sizes` has room for a number from each. */
static int gather_offsets(struct kvs *kvs, uint8_t *sizes, size_t *offsets, int64_t deadline)
{
    int me = own_rank(kvs), ranks = kvs->collectives->size;
    struct writer own = writer_on(sizes + (size_t)me * SIZE_BYTES, SIZE_BYTES);
    struct reader all = reader_on(sizes, (size_t)ranks * SIZE_BYTES);

    put_number(&own, records_write(&kvs->staged, NULL), SIZE_BYTES);
    int rc = collective_allgather(kvs->collectives, CALL_FENCE, sizes, SIZE_BYTES, NULL, deadline);
    for (int rank = 0; rc == 0 && rank < ranks; rank++)
        if (__builtin_add_overflow(offsets[rank], get_number(&all, SIZE_BYTES), &offsets[rank + 1]))
            rc = collective_abort(kvs->collectives, CALL_FENCE,
                                  fail(EPROTO, "the sizes up to rank %d's are absurd", rank));
    return rc;
}

static int refuse_total(const size_t *offsets, int ranks)
{
    int most = 0;

    for (int rank = 1; rank < ranks; rank++)
        if (offsets[rank + 1] - offsets[rank] > offsets[most + 1] - offsets[most])
            most = rank;
    return fail(ENOMEM,
                "out of memory for the published values, of which rank %d names %zu bytes: publish "
                "less",
                most, offsets[most + 1] - offsets[most]);
}

static int gather_records(struct kvs *kvs, const size_t *offsets, int64_t deadline)
{
    int me = own_rank(kvs), ranks = kvs->collectives->size;
    uint8_t *all = malloc(offsets[ranks]);

    if (!all)
        return collective_abort(kvs->collectives, CALL_FENCE, refuse_total(offsets, ranks));
    struct writer own = writer_on(all + offsets[me], offsets[me + 1] - offsets[me]);
    records_write(&kvs->staged, &own);
    int rc = collective_allgather(kvs->collectives, CALL_FENCE, all, 0, offsets, deadline);
    for (int rank = 0; rc == 0 && rank < ranks; rank++) {
        struct reader block = reader_on(all + offsets[rank], offsets[rank + 1] - offsets[rank]);
        if ((rc = records_read(&kvs->visible, rank, block)) < 0)
            rc = collective_abort(kvs->collectives, CALL_FENCE, rc);
    }
    free(all);
    return rc;
}

int kvs_fence(struct kvs *kvs, int64_t deadline)
{
    size_t ranks = (size_t)kvs->collectives->size, *offsets = calloc(ranks + 1, sizeof *offsets);
    uint8_t *sizes = calloc(ranks, SIZE_BYTES);
    int rc = offsets && sizes
                 ? gather_offsets(kvs, sizes, offsets, deadline)
                 : collective_abort(kvs->collectives, CALL_FENCE, fail_memory("a fence"));

    if (rc == 0 && offsets && offsets[ranks])
        rc = gather_records(kvs, offsets, deadline);
    if (rc == 0)
        records_clear(&kvs->staged);
    free(offsets);
    free(sizes);
    return rc;
}

static bool in_scope(const struct kvs *kvs, const struct kvs_record *record)
{
    const struct peers *peers = kvs->collectives->proto->peers;
    int member = member_of_rank(kvs->collectives, record->rank);
    struct peer_address peer_address;

    if (record->scope == WU_SCOPE_ALL)
        return true;
    bool same_host = record->rank == own_rank(kvs) ||
                     (member != NO_MEMBER &&
                      peers_address(peers, member_peer(kvs->collectives, member), &peer_address) &&
                      peer_address_same_host(&peers->local.published, &peer_address));
    return same_host == (record->scope == WU_SCOPE_HOST);
}

int kvs_lookup(const struct kvs *kvs, int rank, const char *key, struct reader *value)
{
    const struct kvs_record *record = records_get(&kvs->visible, rank, reader_on_text(key));

    if (!record)
        return fail(ENOENT, "rank %d had not published \"%.255s\" by the last wu_fence", rank, key);
    if (!in_scope(kvs, record))
        return fail(ENOENT, "rank %d published \"%s\" only for ranks on %s", rank, key,
                    record->scope == WU_SCOPE_HOST ? "its own host" : "other hosts");
    *value = record_value(record);
    return 0;
}

void kvs_close(struct kvs *kvs)
{
    records_clear(&kvs->staged);
    records_clear(&kvs->visible);
}
