/* The descriptors that the library owns. A forked child closes them all at once: otherwise it
 * would keep a dead parent's sockets open, and peers would wait for that rank for ever. */
#ifndef WIREUP_UTIL_FD_H
#define WIREUP_UTIL_FD_H

#include "util/util.h"

/* Counts forks, in the child. An object made under another value belongs to the parent. */
extern unsigned fd_epoch;

/* Bracket the call that makes a descriptor, so that no other thread forks in between. fd_adopt
 * takes that call's result and returns it, or -1 with errno set. */
void fd_guard(void);
int fd_adopt(int fd);
#define FD_OPEN(call) (fd_guard(), fd_adopt(call))

/* Closes *fd unless it is negative, and sets it to -1. Keeps errno. */
void fd_close(int *fd);

/* Lists them all in a new array, and returns how many. Safe even in a signal handler's exit. */
size_t fd_list(int **fds);

/* The soft RLIMIT_NOFILE. */
int fd_limit(void);

#endif
