/* For --each-port: sorts the ranks' ports into rails, each of which is one port of every host. */
#ifndef WIREUP_CLI_BENCH_MATRIX_RAILS_H
#define WIREUP_CLI_BENCH_MATRIX_RAILS_H

#include "bench/coordinator/coordinator.h"

struct rails {
    bool rdma;
    json_t *names; /* of each rail, after its first port; empty if there is none */
    json_t *ports; /* for each rail, an array by rank: its port's name, or null */
};

/* Asks every rank for its ports, and notes in the report those that it cannot test. */
struct rails rails_gather(struct coordinator *coordinator, struct report *report);
void rails_free(struct rails *rails);

/* The name of a rank's port on a rail, or NULL. */
json_t *rails_port(const struct rails *rails, int rail, int rank);

/* Whether most hosts have a port on it, so that to lack one is a fault. */
bool rails_is_expected(const struct rails *rails, const struct coordinator *coordinator, int rail);

#endif
