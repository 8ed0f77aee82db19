/* A hash table of published values, by rank and key, and the form in which they travel. */
#ifndef WIREUP_COLL_STORE_H
#define WIREUP_COLL_STORE_H

#include "util/codec.h"

struct record {
    struct record *next;
    int rank;
    uint32_t value_size;
    uint8_t scope, key_size;
    uint8_t bytes[]; /* the key, then the value */
};

/* All zeros is empty. */
struct store {
    struct record **buckets;
    size_t capacity, count;
};

/* Replaces any earlier value. The two sizes must fit a record's fields. */
int store_put(struct store *store, int rank, uint8_t scope, struct reader key, struct reader value);
/* NULL if there is none. */
const struct record *store_find(const struct store *store, int rank, struct reader key);
struct reader record_value(const struct record *record);
void store_clear(struct store *store);

/* Writes every record, less its rank, and returns their size. With no writer, it only counts. */
size_t store_write(const struct store *store, struct writer *writer);
/* Puts what store_write wrote, as that rank's. */
int store_read(struct store *store, int rank, struct reader reader);

#endif
