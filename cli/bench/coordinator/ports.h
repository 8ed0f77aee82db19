/* This host's RDMA ports and network interfaces, as /sys and /proc show them. */
#ifndef WIREUP_CLI_BENCH_COORDINATOR_PORTS_H
#define WIREUP_CLI_BENCH_COORDINATOR_PORTS_H

#include <jansson.h>

/* The ports that work and that the settings allow: {"rdma": [...], "ip": [...]}. Each has a "name",
 * and an interface also an "address" and a "subnet". */
json_t *ports_list(void);

/* The addresses of the interface, or with NULL of all that the settings allow, as text. */
json_t *ports_addresses(const char *interface);

/* The counters of errors and drops, as {port: {counter: value}}. */
json_t *ports_read_counters(void);

/* Those that have risen since `before`, as [port, counter, increase], the largest first. */
json_t *ports_risen_counters(const json_t *before);

#endif
