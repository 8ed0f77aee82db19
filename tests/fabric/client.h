/* A client of libwireup-fabric that obeys its provider's modes, and counts its callbacks. The
 * variable WIREUP_ENDPOINT chooses its type. */
#ifndef TESTS_FABRIC_CLIENT_H
#define TESTS_FABRIC_CLIENT_H

#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <wireup/fabric.h>

#include "support/case.h"

enum { RANKS_MAX = 8 };

/* What belongs to one endpoint. */
struct end {
    struct fid_cq *queue;
    struct fid_mr *region;
    struct slot {
        struct fi_context2 context;
        int from, to;
    } in[RANKS_MAX], out;
};

extern struct client {
    wu_fabric *fabric;
    bool is_msg;
    struct fi_info *hints;
    struct end ends[RANKS_MAX]; /* RDM has only the first */
    int binds, sends_done;
    struct events {
        int connections, disconnections, greetings, error;
        char why[1024];
    } of[RANKS_MAX];
    /* Runs first in the callback that it is given the name of. An error refuses. */
    int (*meddle)(const char *callback, int rank);
} client;

/* The case may change `hints` between these two. */
void client_init(void);
int client_try_to_open(void);
void client_open(void);
void client_close(void);

struct end *end_for(int rank);
int connect_to(int rank);
void send_greeting(int rank);

/* Sends one, and waits until `count` have come from that rank in all. */
void swap_greetings(int rank, int count);
void await_count(const int *counter, int count);

#endif
