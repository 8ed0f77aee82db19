/* For methods that are given an allgather: what each rank puts in, and the table that comes out. */
#ifndef WIREUP_BOOTSTRAP_ALLGATHER_H
#define WIREUP_BOOTSTRAP_ALLGATHER_H

#include "bootstrap/boot.h"

enum { RECORD_MAX = TABLE_ENTRY_MAX + 64 };

/* This rank's card, a random seed, and a proof of its key. */
void record_write(const struct boot *boot, struct writer *writer);

/* In place of that: the present error text, so that the others need not wait to learn of it. */
void record_write_failure(int error, struct writer *writer);

/* Every rank comes to the same outcome. Rank 0's seed becomes the job's secret. */
int records_make_table(struct boot *boot, int rank, int size,
                       struct reader (*record_of)(const void *, int), const void *arg);

#endif
