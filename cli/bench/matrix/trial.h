/* One rank's part in the trial of one ordered pair.
 *
 * The pair makes a job of its own, its lane, in which only the sender dials. So each direction
 * opens its own path, on any port that is asked for; a path that jams holds up no order; and one
 * that has failed can be tried afresh. */
#ifndef WIREUP_CLI_BENCH_MATRIX_TRIAL_H
#define WIREUP_CLI_BENCH_MATRIX_TRIAL_H

#include "bench/matrix/relay.h"
#include "options/options.h"

/* The first message, which also opens the path. */
enum { SMALL_SIZE = 8 };

/* After those of the benches. */
enum { TAG_COUNT = COORDINATOR_FIRST_TAG + 2, TAG_FIRST_SENDER };

/* A message gets a second more for each of this many bytes. */
#define SLOWEST_RATE 1e6

/* What every trial of a survey does. */
struct routine {
    const struct test_options *options;
    int count;
    size_t sizes[1 + SIZES_MAX]; /* of the messages that it verifies, starting with SMALL_SIZE */
    bool measures;               /* and then latency, and bandwidth with the last of those sizes */
};

struct trial {
    const struct routine *routine;
    struct relay *relay;
    int partner;
    bool sends;
    double seconds;   /* in which the path must open */
    const char *port; /* or NULL for any */
    bool rdma;

    struct coordinator lane;
    int peer;      /* the partner's rank there */
    bool borrowed; /* the lane is the team's own job */

    enum outcome outcome;
    json_t *account;
};

/* Carries out an order of rank 0. Returns this rank's account: an "outcome", a "failure" if it saw
 * one, and whichever fields of an entry it knows. Or an "error" that is this rank's own. */
json_t *trial_run(const struct routine *routine, struct relay *relay, const json_t *order);

/* Notes a failure, unless there has been one. */
void trial_fail(struct trial *trial, enum outcome outcome, const char *format, ...) FORMATS(3, 4);

/* Tells the partner how it goes, along with `words`, which it consumes. Returns the partner's words
 * if it goes well for both, else NULL. `seconds` is as for relay_swap. */
json_t *trial_agree(struct trial *trial, json_t *words, double seconds);

/* Returns 0 or a negative errno. */
int lane_open(struct trial *trial);
void lane_close(struct trial *trial);

void measure_pair(struct trial *trial);

#endif
