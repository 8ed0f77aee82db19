/* Stands in for libfabric, with one provider that does no I/O. It reads all that it is handed, so
 * that ASan sees a buffer that is too short. And since soft-iWARP can raise SIGPIPE in a call that
 * connects, rejects or closes, each of those requires that signal to be blocked. */
#ifndef WIREUP_TESTS_FUZZ_PROVIDER_H
#define WIREUP_TESTS_FUZZ_PROVIDER_H

#include "fuzz.h"

#include <rdma/fabric.h>

enum { PROVIDER_ERROR = 0 }; /* beside FI_CONNREQ, FI_CONNECTED and FI_SHUTDOWN */

/* What the next read of an event queue gives. `data` must last until then. */
void provider_post(uint32_t type, struct fid *endpoint, struct reader data);

/* Forgets an event that was not read, and requires that all objects have been closed. */
void provider_finish(void);

#endif
