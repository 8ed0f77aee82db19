/* A join through an allgather. Each rank contributes a record, and makes the table from all of
 * them. PMIx and wu_join_with work this way, and so does a job of one rank. */
#ifndef WIREUP_BOOTSTRAP_ALLGATHER_H
#define WIREUP_BOOTSTRAP_ALLGATHER_H

#include "bootstrap/boot.h"

enum { RECORD_MAX = TABLE_ENTRY_MAX + 64 };

/* Writes this rank's peer address, a random seed, and a proof of its key. */
void record_write(const struct boot *boot, struct writer *writer);

/* Writes the present error text instead, so that the other ranks fail at once too. */
void record_write_failure(int error, struct writer *writer);

/* Every rank comes to the same outcome. Rank 0's seed becomes the job's secret. */
int records_make_table(struct boot *boot, int rank, int size, const struct reader *all);

#endif
