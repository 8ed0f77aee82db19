/* What traffic.c has counted on this process's sockets. */
#ifndef BENCH_TRAFFIC_H
#define BENCH_TRAFFIC_H

#include <stdint.h>

struct traffic {
    uint64_t sent, received, writes;
};

extern struct traffic *traffic;

#endif
