/* Every pair of N ranks, in rounds of disjoint pairs: the circle method of tournaments. */
#ifndef WIREUP_CLI_BENCH_COORDINATOR_ROUNDS_H
#define WIREUP_CLI_BENCH_COORDINATOR_ROUNDS_H

static inline int rounds_count(int size)
{
    return size % 2 ? size : size - 1;
}

/* -1 if the rank sits this round out. */
static inline int rounds_partner(int size, int round, int rank)
{
    int circle = rounds_count(size);

    if (rank == circle)
        return round;
    if (rank == round)
        return circle < size ? circle : -1;
    return (2 * round - rank + circle) % circle;
}

#endif
