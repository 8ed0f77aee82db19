/* Starts one process, cheaply enough to do it thousands of times. */
#ifndef WIREUP_CLI_LAUNCH_LOCAL_SPAWN_H
#define WIREUP_CLI_LAUNCH_LOCAL_SPAWN_H

#include "common/common.h"

#include <sched.h>
#include <signal.h>
#include <sys/resource.h>

struct spawn {
    char **program; /* sought in PATH */
    char **environment;
    int standard[3];       /* its input, output and error; -1 to share ours */
    int inherited;         /* a close-on-exec descriptor that it keeps, or -1 */
    const cpu_set_t *cpus; /* NULL: ours */
    size_t cpus_size;
    bool own_session;
    sigset_t mask;
    struct rlimit descriptors;
};

/* Returns the pid once the program runs, or a negative errno. It is killed if the caller dies. */
pid_t spawn_process(const struct spawn *spawn);

/* Raises our limit on descriptors, for `count` things that take `each`. `before` gets the limit
 * to give to the processes. */
int spawn_make_room(int count, const char *thing, int each, struct rlimit *before);

/* Removes what an outer launcher, or an earlier job by hand, left in the environment. */
void spawn_forget_outer_job(void);

/* Such as "exited with status 1". */
struct words spawn_describe_end(int wait_status);

#endif
