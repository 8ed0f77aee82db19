/* Starts one process, cheaply enough to do it thousands of times. */
#ifndef WIREUP_CLI_LAUNCH_LOCAL_SPAWN_H
#define WIREUP_CLI_LAUNCH_LOCAL_SPAWN_H

#include "common/string_set.h"

#include <sched.h>
#include <signal.h>

struct spawn {
    char **program;        /* sought in PATH */
    int standard[3];       /* its input, output and error; -1 to share ours */
    int inherited;         /* a close-on-exec descriptor that it keeps, or -1 */
    const cpu_set_t *cpus; /* NULL: ours */
    size_t cpus_size;
    bool own_session;
};

/* Returns the pid once the program runs, or a negative errno. It is killed if the caller dies. */
pid_t spawn_process(const struct spawn *spawn);

/* Call each of these once before spawn_process, which undoes them in the new process. The second
 * raises our limit on descriptors, for `count` things that take `each`. */
void spawn_block_signals(const sigset_t *signals);
int spawn_make_room(int count, const char *thing, int each);

/* Removes what an outer launcher, or an earlier job by hand, left in the environment. */
void spawn_forget_outer_job(void);

/* Such as "exited with status 1". */
const char *spawn_describe_end(int wait_status);

#endif
