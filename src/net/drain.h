/* Waits for the library's TCP sockets to empty, knowing nothing of what they carry. */
#ifndef WIREUP_NET_DRAIN_H
#define WIREUP_NET_DRAIN_H

#include "util/util.h"

/* Returns when all that has been written so far is acknowledged, or at the deadline. Other threads
 * may use the sockets meanwhile, unless `discard_input` is set. Discarding keeps two exiting
 * processes from each waiting for the other to read. */
void drain_all_sockets(int64_t deadline, bool discard_input);

#endif
