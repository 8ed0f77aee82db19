/* The table of every rank's peer address, in the form in which it travels. The addresses are opaque
 * at this layer. */
#ifndef WIREUP_BOOTSTRAP_TABLE_H
#define WIREUP_BOOTSTRAP_TABLE_H

#include "net/address.h"

enum {
    PEER_ADDRESS_MAX = 896,
    TABLE_ENTRY_MAX = PEER_ADDRESS_MAX + 64,
    JOB_ID_SIZE = 16,
    TABLE_HEADER_SIZE = JOB_ID_SIZE + 4,
};

/* A random job id, the number of ranks, and an entry for each. */
struct table {
    uint8_t *bytes;
    size_t length;
    bool mapped;
    int size;
    uint32_t *offsets; /* of the entries */
};

struct table_entry {
    struct reader peer_address; /* empty for an absent rank */
    bool in_tree;
    struct address tree; /* where this rank takes the table from its parent */
    /* The ends of its TCP connection to the server, without ports, as the rank sees them; or all
     * zeros. The server keeps `rank_address` only if NAT has changed it, and then stores the
     * address that it sees itself. */
    struct address rank_address, root_address;
    bool root_translated; /* NAT has changed `root_address` */
};

void put_table_entry(struct writer *writer, const struct table_entry *entry);
struct table_entry get_table_entry(struct reader *reader);

/* Builds a table from encoded entries; an empty one stands for an absent rank. */
int table_build(struct table *table, const uint8_t job_id[JOB_ID_SIZE], int size,
                struct reader (*entry_of)(const void *, int), const void *arg);

/* Takes over `bytes`, from malloc or mmap, also on failure. */
int table_parse(struct table *table, uint8_t *bytes, size_t length, bool mapped);
void table_free(struct table *table);

struct table_entry table_entry(const struct table *table, int rank);

/* The `peer_address` of that entry, without the cost of reading the rest. */
struct reader table_address(const struct table *table, int rank);

/* The rank with this peer address, looking at `guess` first; or a negative errno. */
int table_find(const struct table *table, struct reader peer_address, int guess);

#endif
