/* Rank 0's side of a round: it gives disjoint pairs their orders, and files their accounts. */
#ifndef WIREUP_CLI_BENCH_MATRIX_ROUND_H
#define WIREUP_CLI_BENCH_MATRIX_ROUND_H

#include "analyze/inquiry.h"
#include "bench/matrix/rails.h"
#include "bench/matrix/trial.h"

struct survey {
    struct coordinator *coordinator;
    struct report *report;
    struct routine routine;
    struct rails rails;
    struct pairs *pairs;
    struct relay relay;
    int (*failures)[2]; /* in a row, for each rank as receiver and as sender */
    bool *written_off;  /* ranks whose pairs are marked as lost */
};

/* Unless `patient`, it gives up early, and a failure is only a suspicion. Returns false if the
 * survey must end, and then files nothing. */
bool round_run(struct survey *survey, struct probe *probes, int count, bool patient);

/* A failure with a rank that was lost says nothing about its partner. */
void round_write_off_lost(struct survey *survey);

#endif
