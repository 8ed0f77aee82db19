/* Which CPUs each rank of this host is bound to. */
#ifndef WIREUP_CLI_LAUNCH_LOCAL_CORES_H
#define WIREUP_CLI_LAUNCH_LOCAL_CORES_H

#include "common/common.h"

#include <sched.h>

enum binding {
    BIND_AUTO, /* the ranks divide all the cores among them, if there are enough */
    BIND_CORE, /* one core each */
    BIND_NONE,
    BIND_APART, /* for ranks that take turns: half the cores for rank 0, and half for the others */
};

struct cores {
    int count;    /* of the sets; 0 if ranks are not bound */
    int reserved; /* the first sets, which are never given to a second rank */
    size_t set_size;
    char *sets; /* the caller frees it */
};

/* Chooses among the CPUs that this process may use. */
int cores_choose(struct cores *cores, enum binding binding, int ranks);

/* NULL if ranks are not bound. */
cpu_set_t *cores_for(const struct cores *cores, int index);

#endif
