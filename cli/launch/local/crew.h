/* What the launcher needs to know of a job's ranks, whether they are here or on other hosts. */
#ifndef WIREUP_CLI_LAUNCH_LOCAL_CREW_H
#define WIREUP_CLI_LAUNCH_LOCAL_CREW_H

#include <stdbool.h>

struct rank_set {
    void (*signal)(struct rank_set *set, int number);
    int unstarted, running;
    bool any_left; /* ranks, or processes that they left behind */
    bool remote;   /* out of the terminal's reach */
};

/* Reaches the programs behind wrappers too. */
static inline void rank_set_signal(struct rank_set *set, int number)
{
    set->signal(set, number);
}

#endif
