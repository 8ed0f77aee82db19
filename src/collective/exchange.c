/* The key-value exchange. */
#include "collective/exchange.h"

#include <stdlib.h>

enum { FIRST_CAPACITY = 16, RECORD_OVERHEAD = 6, SIZE_BYTES = 8 };

struct record {
    struct record *next;
    int rank;
    uint32_t value_size;
    uint8_t scope, key_size;
    uint8_t bytes[]; /* the key, then the value */
};

static struct reader key_of(const struct record *record)
{
    return reader_on(record->bytes, record->key_size);
}

static struct reader value_of(const struct record *record)
{
    return reader_on(record->bytes + record->key_size, record->value_size);
}

/* The link that points to this record, or the null one at the end of its chain. */
static struct record **place_of(const struct store *store, int rank, struct reader key)
{
    uint64_t hash = UINT64_C(0xcbf29ce484222325) ^ (uint32_t)rank; /* FNV-1a */

    for (size_t i = 0; i < key.left; i++)
        hash = (hash * UINT64_C(0x100000001b3)) ^ key.at[i];
    hash *= UINT64_C(0x9e3779b97f4a7c15);

    struct record **place = &store->buckets[(hash >> 32) % store->capacity];
    while (*place && ((*place)->rank != rank || (*place)->key_size != key.left ||
                      memcmp((*place)->bytes, key.at, key.left) != 0))
        place = &(*place)->next;
    return place;
}

static bool grow(struct store *store)
{
    struct store larger = {.capacity = store->capacity ? 2 * store->capacity : FIRST_CAPACITY,
                           .count = store->count};

    larger.buckets = calloc(larger.capacity, sizeof(struct record *));
    if (!larger.buckets)
        return false;
    for (size_t i = 0; i < store->capacity; i++) {
        for (struct record *record = store->buckets[i], *next; record; record = next) {
            next = record->next;
            record->next = NULL;
            *place_of(&larger, record->rank, key_of(record)) = record;
        }
    }
    free(store->buckets);
    *store = larger;
    return true;
}

static int store_put(struct store *store, int rank, uint8_t scope, struct reader key,
                     struct reader value)
{
    struct record *record = malloc(sizeof *record + key.left + value.left);

    if (!record || (store->count == store->capacity && !grow(store))) {
        free(record);
        return fail_memory("a published value");
    }
    struct record **place = place_of(store, rank, key), *old = *place;
    *record = (struct record){.next = old ? old->next : NULL,
                              .rank = rank,
                              .scope = scope,
                              .key_size = (uint8_t)key.left,
                              .value_size = (uint32_t)value.left};
    copy_bytes(record->bytes, key.at, key.left);
    copy_bytes(record->bytes + key.left, value.at, value.left);
    *place = record;
    store->count += !old;
    free(old);
    return 0;
}

static void store_clear(struct store *store)
{
    for (size_t i = 0; i < store->capacity; i++) {
        for (struct record *record = store->buckets[i], *next; record; record = next) {
            next = record->next;
            free(record);
        }
    }
    free(store->buckets);
    *store = (struct store){0};
}

/* Returns the size that it takes. With no writer, it only counts. */
static size_t store_write(const struct store *store, struct writer *writer)
{
    size_t size = 0;

    for (size_t i = 0; i < store->capacity; i++) {
        for (const struct record *record = store->buckets[i]; record; record = record->next) {
            size += (size_t)RECORD_OVERHEAD + record->key_size + record->value_size;
            if (!writer)
                continue;
            put_number(writer, record->scope, 1);
            put_sized(writer, record->bytes, record->key_size, 1);
            put_sized(writer, value_of(record).at, record->value_size, 4);
        }
    }
    return size;
}

static int store_read(struct store *store, int rank, struct reader reader)
{
    while (reader.left) {
        uint8_t scope = (uint8_t)get_number(&reader, 1);
        struct reader key = get_sized(&reader, 1), value = get_sized(&reader, 4);
        int rc = reader.bad ? fail(EPROTO, "the values of rank %d are malformed", rank)
                            : store_put(store, rank, scope, key, value);
        if (rc < 0)
            return rc;
    }
    return 0;
}

static struct peers *peers_of(const struct exchange *exchange)
{
    return exchange->collectives->messenger->peers;
}

int exchange_publish(struct exchange *exchange, enum wu_scope scope, const char *key,
                     const void *value, size_t size)
{
    if (strlen(key) > EXCHANGE_KEY_MAX)
        return fail(EMSGSIZE, "the key \"%.32s...\" has %zu bytes, and the limit is %d", key,
                    strlen(key), EXCHANGE_KEY_MAX);
    if (size > EXCHANGE_VALUE_MAX)
        return fail(
            EMSGSIZE,
            "the value of \"%s\" has %zu bytes, and the limit is %d: use wu_broadcast or wu_send",
            key, size, EXCHANGE_VALUE_MAX);
    return store_put(&exchange->staged, peers_of(exchange)->rank, (uint8_t)scope,
                     reader_on(key, strlen(key)), reader_on(value, size));
}

/* Fills in where each rank's records go. `sizes` has room for a number from each. */
static int gather_offsets(struct exchange *exchange, uint8_t *sizes, size_t *offsets,
                          int64_t deadline)
{
    const struct peers *peers = peers_of(exchange);
    struct writer own = writer_on(sizes + (size_t)peers->rank * SIZE_BYTES, SIZE_BYTES);
    struct reader all = reader_on(sizes, (size_t)peers->size * SIZE_BYTES);

    put_number(&own, store_write(&exchange->staged, NULL), SIZE_BYTES);
    int rc =
        collective_gather(exchange->collectives, "wu_fence", sizes, SIZE_BYTES, NULL, deadline);
    for (int rank = 0; rc == 0 && rank < peers->size; rank++)
        if (__builtin_add_overflow(offsets[rank], get_number(&all, SIZE_BYTES), &offsets[rank + 1]))
            rc = collective_abort(exchange->collectives, "wu_fence",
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

static int gather_records(struct exchange *exchange, const size_t *offsets, int64_t deadline)
{
    const struct peers *peers = peers_of(exchange);
    uint8_t *all = malloc(offsets[peers->size]);

    if (!all)
        return collective_abort(exchange->collectives, "wu_fence",
                                refuse_total(offsets, peers->size));
    struct writer own =
        writer_on(all + offsets[peers->rank], offsets[peers->rank + 1] - offsets[peers->rank]);
    store_write(&exchange->staged, &own);
    int rc = collective_gather(exchange->collectives, "wu_fence", all, 0, offsets, deadline);
    for (int rank = 0; rc == 0 && rank < peers->size; rank++)
        if ((rc = store_read(&exchange->visible, rank,
                             reader_on(all + offsets[rank], offsets[rank + 1] - offsets[rank]))) <
            0)
            rc = collective_abort(exchange->collectives, "wu_fence", rc);
    free(all);
    return rc;
}

int exchange_fence(struct exchange *exchange, int64_t deadline)
{
    size_t ranks = (size_t)peers_of(exchange)->size, *offsets = calloc(ranks + 1, sizeof *offsets);
    uint8_t *sizes = calloc(ranks, SIZE_BYTES);
    int rc = offsets && sizes
                 ? gather_offsets(exchange, sizes, offsets, deadline)
                 : collective_abort(exchange->collectives, "wu_fence", fail_memory("a fence"));

    if (rc == 0 && offsets && offsets[ranks])
        rc = gather_records(exchange, offsets, deadline);
    if (rc == 0)
        store_clear(&exchange->staged);
    free(offsets);
    free(sizes);
    return rc;
}

static bool in_scope(const struct peers *peers, const struct record *record)
{
    struct card card;

    if (record->scope == WU_SCOPE_ALL)
        return true;
    bool same_host = record->rank == peers->rank || (peers_card(peers, record->rank, &card) &&
                                                     card_same_host(&peers->presence.card, &card));
    return same_host == (record->scope == WU_SCOPE_HOST);
}

int exchange_lookup(const struct exchange *exchange, int rank, const char *key,
                    struct reader *value)
{
    const struct store *store = &exchange->visible;
    const struct record *record =
        store->count ? *place_of(store, rank, reader_on(key, strlen(key))) : NULL;

    if (!record)
        return fail(ENOENT, "rank %d had not published \"%.255s\" by the last wu_fence", rank, key);
    if (!in_scope(peers_of(exchange), record))
        return fail(ENOENT, "rank %d published \"%s\" only for ranks on %s", rank, key,
                    record->scope == WU_SCOPE_HOST ? "its own host" : "other hosts");
    *value = value_of(record);
    return 0;
}

void exchange_close(struct exchange *exchange)
{
    store_clear(&exchange->staged);
    store_clear(&exchange->visible);
}
