/* For methods that are given an allgather: what each rank puts in, and the table that comes out. */
#ifndef WIREUP_BOOTSTRAP_SHARE_H
#define WIREUP_BOOTSTRAP_SHARE_H

#include "bootstrap/boot.h"

enum { SHARE_MAX = LISTING_MAX + 64 };

/* This rank's card, a random seed, and a proof of its key. */
void share_write(const struct boot *boot, struct writer *writer);

/* In place of that: the present error text, so that the others need not wait to learn of it. */
void share_write_failure(int error, struct writer *writer);

/* Every rank comes to the same outcome. Rank 0's seed becomes the job's secret. */
int shares_take(struct boot *boot, int rank, int size, struct reader (*share_of)(const void *, int),
                const void *arg);

#endif
