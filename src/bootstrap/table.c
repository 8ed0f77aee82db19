/* The table of every rank's peer address. */
#include "bootstrap/table.h"

#include "util/error.h"
#include "util/settings.h"

#include <stdlib.h>
#include <sys/mman.h>

enum { ABSENT_ENTRY_SIZE = 6 };

void put_table_entry(struct writer *writer, const struct table_entry *entry)
{
    put_sized(writer, entry->peer_address.at, entry->peer_address.left, 2);
    put_number(writer, entry->in_tree ? (uint64_t)address_port(&entry->tree) : 0, 2);
    if (entry->in_tree)
        put_address(writer, &entry->tree);
    put_optional_address(writer, &entry->rank_address);
    put_optional_address(writer, &entry->root_address);
    if (entry->root_address.size)
        put_number(writer, entry->root_translated, 1);
}

struct table_entry get_table_entry(struct reader *reader)
{
    struct table_entry entry = {.peer_address = get_sized(reader, 2)};
    int port = (int)get_number(reader, 2);

    entry.in_tree = port != 0;
    if (entry.in_tree)
        entry.tree = get_address(reader, port);
    entry.rank_address = get_optional_address(reader);
    entry.root_address = get_optional_address(reader);
    entry.root_translated = entry.root_address.size && get_number(reader, 1);
    reader->bad |= entry.peer_address.left > PEER_ADDRESS_MAX;
    return entry;
}

int table_build(struct table *table, const uint8_t job_id[JOB_ID_SIZE], int size,
                struct reader (*entry_of)(const void *, int), const void *arg)
{
    size_t length = TABLE_HEADER_SIZE;

    for (int rank = 0; rank < size; rank++) {
        size_t bytes = entry_of(arg, rank).left;
        length += bytes ? bytes : ABSENT_ENTRY_SIZE;
    }
    struct writer writer = writer_on(malloc(length), length);
    if (!writer.start)
        return fail_memory("the table of ranks");
    put_bytes(&writer, job_id, JOB_ID_SIZE);
    put_number(&writer, (uint64_t)size, 4);
    for (int rank = 0; rank < size; rank++) {
        struct reader entry = entry_of(arg, rank);
        if (entry.left)
            put_bytes(&writer, entry.at, entry.left);
        else
            put_table_entry(&writer, &(struct table_entry){0});
    }
    return table_parse(table, writer.start, length, false);
}

static int index_entries(struct table *table)
{
    struct reader reader = reader_on(table->bytes, table->length);

    get_part(&reader, JOB_ID_SIZE);
    table->size = get_int(&reader);
    if (table->size < 1 || table->size > RANKS_MAX ||
        (size_t)table->size > reader.left / ABSENT_ENTRY_SIZE)
        return fail(EPROTO, "the table of ranks is malformed");
    table->offsets = calloc((size_t)table->size, sizeof *table->offsets);
    if (!table->offsets)
        return fail_memory("the table of ranks");
    for (int rank = 0; rank < table->size; rank++) {
        table->offsets[rank] = (uint32_t)(table->length - reader.left);
        get_table_entry(&reader);
    }
    return reader.bad ? fail(EPROTO, "the table of ranks is malformed") : 0;
}

int table_parse(struct table *table, uint8_t *bytes, size_t length, bool mapped)
{
    *table = (struct table){.length = length, .mapped = mapped};
    table->bytes = bytes;

    int rc = index_entries(table);
    if (rc < 0)
        table_free(table);
    return rc;
}

void table_free(struct table *table)
{
    if (table->mapped)
        munmap(table->bytes, table->length);
    else
        free(table->bytes);
    free(table->offsets);
    *table = (struct table){0};
}

struct table_entry table_entry(const struct table *table, int rank)
{
    size_t offset = table->offsets[rank];
    struct reader reader = reader_on(table->bytes + offset, table->length - offset);

    return get_table_entry(&reader);
}

struct reader table_address(const struct table *table, int rank)
{
    size_t offset = table->offsets[rank];
    struct reader reader = reader_on(table->bytes + offset, table->length - offset);

    return get_sized(&reader, 2);
}

int table_find(const struct table *table, struct reader peer_address, int guess)
{
    for (int i = 0; i < table->size; i++) {
        int rank = ((guess > 0 ? guess : 0) % table->size + i) % table->size;
        struct reader theirs = table_entry(table, rank).peer_address;
        if (theirs.left == peer_address.left &&
            memcmp(theirs.at, peer_address.at, peer_address.left) == 0)
            return rank;
    }
    return fail(ETIMEDOUT, "it came too late: the job has gone on without it. Raise join_timeout");
}
