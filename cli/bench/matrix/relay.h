/* One round of a survey. The two ranks of a pair speak through rank 0, since the path between them
 * is what is being tested. Rank 0 passes on the words of all pairs at once, so each exchange is
 * also a common start for the next phase. */
#ifndef WIREUP_CLI_BENCH_MATRIX_RELAY_H
#define WIREUP_CLI_BENCH_MATRIX_RELAY_H

#include "bench/coordinator/coordinator.h"

struct relay {
    struct coordinator *coordinator;

    /* On rank 0, for each rank: */
    int *partners;     /* or -1 if it has no part, or has finished it */
    json_t **accounts; /* of its trial, once it has finished; NULL if it was lost */
    double seconds;    /* that the present phase may take */

    bool cut_off; /* on the others: rank 0 has gone, or has ended the test */
};

/* Gives `words`, which it consumes, to the partner, and returns the partner's. NULL if that has
 * finished or is lost. This rank may take `seconds` until its next exchange. */
json_t *relay_swap(struct relay *relay, json_t *words, double seconds);

/* Rank 0 serves the other pairs until all have finished. */
void relay_drain(struct relay *relay);

#endif
