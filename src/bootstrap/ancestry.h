/* A rank inherits the variables of every launcher above it. This tells which of them is nearest. */
#ifndef WIREUP_BOOTSTRAP_ANCESTRY_H
#define WIREUP_BOOTSTRAP_ANCESTRY_H

#include <sys/types.h>

/* How many of this process's ancestors in a row were started with the same value of the variable.
 * One that /proc does not show ends the row. */
int ancestry_depth(const char *variable);

/* The ancestor that is `depth` steps above this process's parent, or 0. */
pid_t ancestry_pid(int depth);

#endif
