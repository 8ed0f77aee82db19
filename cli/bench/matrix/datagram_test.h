/* Datagrams between two ranks that cannot connect. A connection needs both directions of the
 * network, so only these can show which one is broken. */
#ifndef WIREUP_CLI_BENCH_MATRIX_DATAGRAM_TEST_H
#define WIREUP_CLI_BENCH_MATRIX_DATAGRAM_TEST_H

#include "common/common.h"

/* Where a rank listens, and what it expects. */
struct datagram_target {
    const char *addresses; /* as from ports_addresses, or NULL if it has none */
    int port;
    uint64_t token;
};

/* Returns a socket's descriptor and fills in *own, or returns -1. `interface` may be NULL. */
int datagram_test_open(const char *interface, struct datagram_target *own);

/* Sends to all the other rank's addresses for a moment. */
void datagram_test_send(int fd, const struct datagram_target *other);

/* Returns whether the other rank's datagrams have arrived. */
bool datagram_test_close(int fd, const struct datagram_target *own);

#endif
