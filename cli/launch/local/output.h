/* One rank's standard output or error: gathers it into whole lines for a sink. */
#ifndef WIREUP_CLI_LAUNCH_LOCAL_OUTPUT_H
#define WIREUP_CLI_LAUNCH_LOCAL_OUTPUT_H

#include "progress/poller.h"

#include <sys/types.h>

/* Where the ranks' output goes: the console, or in an agent the connection to the launcher. */
struct output_sink {
    struct poller *poller;
    /* Output of `rank` for descriptor `fd`. It may end in the middle of a line. */
    void (*write)(struct output_sink *sink, int fd, int rank, const char *bytes, size_t size);
    bool busy; /* writers should hold back, and join `waiters` */
    struct list waiters;
    bool reader_gone[3];   /* by descriptor: its reader has gone */
    bool terminal, typing; /* the user's standard output, and input, is a terminal */
};

struct sink_waiter {
    struct list link;
    void (*resume)(struct sink_waiter *waiter);
};

/* Gives the waiters their turns, until it is busy again. */
static inline void sink_resume(struct output_sink *sink)
{
    for (struct list *node; !sink->busy && (node = list_pop(&sink->waiters));) {
        struct sink_waiter *waiter = container_of(node, struct sink_waiter, link);
        waiter->resume(waiter);
    }
}

/* All zeros is a closed output. */
struct rank_output {
    struct output_sink *sink;
    int rank;
    int target; /* the sink's descriptor */
    int fd;
    bool terminal; /* `fd` is a pseudo-terminal, and not a pipe */
    pid_t pid;     /* the rank's, which the caller sets */
    struct watch watch;
    struct sink_waiter waiter;
    char *held; /* the start of a line */
    size_t held_size;
    struct timer flush_timer;
    uint64_t full_buffers; /* reads in a row that looked like a full buffer of stdio */
    int64_t cpu_time;      /* of the rank, when last checked */
};

/* Returns the end that the rank writes to, which the caller closes, or a negative errno. With
 * `terminal` that is a pseudo-terminal if one is free, so that stdio there does not hold lines. */
int rank_output_open(struct rank_output *output, struct output_sink *sink, int rank, int target,
                     bool terminal);

/* Forwards what has been written so far, without waiting for more. */
void rank_output_drain(struct rank_output *output);

void rank_output_close(struct rank_output *output);

#endif
