/* What a pair matrix shows about pairs that use TCP where a better transport was expected, and
 * about ports that could not be tested. */
#ifndef WIREUP_CLI_ANALYZE_FALLBACKS_H
#define WIREUP_CLI_ANALYZE_FALLBACKS_H

#include "analyze/lost_ranks.h"

/* To the library, a host without an RDMA device is no fallback. Among hosts that have one, it is a
 * driver that did not load. This marks its pairs as fallbacks, for the verdict to find. */
void mark_missing_rdma(struct pairs *pairs, const struct participant *participants);

/* Adds a note if ranks with one host name use TCP, although they prefer shared memory. */
void find_shm_fallbacks(struct result *result, const struct participant *participants);

/* Adds a note on `count` ports, of which one is `port` of `host`. */
void note_untested_ports(struct result *result, int count, const char *port, const char *host);

#endif
