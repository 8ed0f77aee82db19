/* Shared memory from memfd_create(2), which a process shares by passing the descriptor. */
#ifndef WIREUP_UTIL_MEMFD_H
#define WIREUP_UTIL_MEMFD_H

#include "util/util.h"

/* Makes zeroed memory whose size is sealed, maps its first `mapped` bytes, and returns its
 * descriptor. Unless `others_write`, every later mapping is read-only, which gives -ENOTSUP before
 * Linux 5.1. `name` shows in /proc/PID/maps. */
int memfd_make(const char *name, size_t size, size_t mapped, bool others_write, void **memory);

/* Maps the start of what another process made, after checking that it is sealed at `size`. */
int memfd_attach(int fd, size_t size, size_t mapped, bool writable, void **memory);

#endif
