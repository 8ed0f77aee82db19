/* Datagrams between two ranks that cannot connect. A connection needs both directions of the
 * network, so only these can show which one is broken. */
#ifndef WIREUP_CLI_BENCH_COORDINATOR_ECHO_H
#define WIREUP_CLI_BENCH_COORDINATOR_ECHO_H

#include <jansson.h>
#include <stdbool.h>

/* Returns a socket's descriptor, and sets *offer to what the other rank needs; or returns -1.
 * `interface` may be NULL. */
int echo_open(const char *interface, json_t **offer);

/* Sends to the other rank's addresses for a moment. */
void echo_call(int fd, const json_t *other);

/* Whether its datagrams have arrived. Closes the socket. */
bool echo_heard(int fd, const json_t *own);

#endif
