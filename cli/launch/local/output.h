/* One rank's standard output or error: gathers it into whole lines for a sink. */
#ifndef WIREUP_CLI_LAUNCH_LOCAL_OUTPUT_H
#define WIREUP_CLI_LAUNCH_LOCAL_OUTPUT_H

#include "launch/local/sink.h"

#include <sys/types.h>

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
