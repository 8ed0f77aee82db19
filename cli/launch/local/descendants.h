/* All of this process's descendants, however they were started and whatever group they are in. */
#ifndef WIREUP_CLI_LAUNCH_LOCAL_DESCENDANTS_H
#define WIREUP_CLI_LAUNCH_LOCAL_DESCENDANTS_H

#include <stdbool.h>

/* Makes orphaned descendants this process's children, so that none can slip away. */
void adopt_orphans(void);

/* Returns false, having done nothing, if /proc does not show this pid namespace. */
bool descendants_signal(int number);

/* Kills and reaps them all. */
void descendants_kill(void);

#endif
