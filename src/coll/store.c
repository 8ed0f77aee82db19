/* A hash table of published values. */
#include "coll/store.h"

#include "util/error.h"

#include <stdlib.h>

enum { FIRST_CAPACITY = 16, RECORD_OVERHEAD = 6 };

static struct reader key_of(const struct record *record)
{
    return reader_on(record->bytes, record->key_size);
}

struct reader record_value(const struct record *record)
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

int store_put(struct store *store, int rank, uint8_t scope, struct reader key, struct reader value)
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
    get_bytes(&key, record->bytes, record->key_size);
    get_bytes(&value, record->bytes + record->key_size, record->value_size);
    *place = record;
    store->count += !old;
    free(old);
    return 0;
}

const struct record *store_find(const struct store *store, int rank, struct reader key)
{
    return store->count ? *place_of(store, rank, key) : NULL;
}

void store_clear(struct store *store)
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

size_t store_write(const struct store *store, struct writer *writer)
{
    size_t size = 0;

    for (size_t i = 0; i < store->capacity; i++) {
        for (const struct record *record = store->buckets[i]; record; record = record->next) {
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

int store_read(struct store *store, int rank, struct reader reader)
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
