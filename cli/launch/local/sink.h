/* Where the ranks' output goes: the console, or on another host the way to the launcher's. */
#ifndef WIREUP_CLI_LAUNCH_LOCAL_SINK_H
#define WIREUP_CLI_LAUNCH_LOCAL_SINK_H

#include "progress/poller.h"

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

#endif
