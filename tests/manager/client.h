/* A client of the connection manager with a data path of its own: one checked note at a time on
 * each lane. It uses XRC where the manager offers a domain. */
#ifndef TESTS_MANAGER_CLIENT_H
#define TESTS_MANAGER_CLIENT_H

#include <wireup/verbs.h>

#include "support/case.h"

enum { MOST_LANES = 4 };

/* Totals over all the connections to one rank. */
struct contact {
    int prepared, connected, disconnected;
    int sent, received; /* completions */
    int due;            /* notes that have been waited for */
    bool up;
    int error; /* with `why`, from the last `disconnected` */
    char why[1024];
};

/* The caller fills in the first part, and then opens it. */
struct client {
    const char *name;
    unsigned lanes;
    bool datagrams;
    const char *setting; /* one "name=value" for wu_cm_open */
    /* Each runs at the end of the callback of its name, and gives its result. */
    int (*describing)(struct client *client, int rank, wu_lane_attr *attr);
    int (*preparing)(struct client *client, int rank);
    void (*on_connected)(struct client *client, int rank);

    wu_cm *cm;
    struct contact *contacts;
    struct ibv_pd *pd;
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    struct ibv_srq *xrc_srqs[MOST_LANES];
    struct slot *slots;
    struct ibv_mr *mr;
};

void client_open(struct client *client);
void client_start(struct client *client);
void client_close(struct client *client);

/* Opens and starts it. */
void client_begin(struct client *client);

/* Waits for the result. */
int client_connect(struct client *client, int rank);
void client_connect_to_all(struct client *client);

/* Sends a note on every lane. The peer has one receive for each, so wait for an answer. */
void client_send(struct client *client, int rank);

/* Waits for the next note on every lane. */
void client_await_notes(struct client *client, int rank);

/* A note on every lane both ways, once the connection is up. */
void client_greet(struct client *client, int rank);

/* Prints "lane ME RANK" and NAME=VALUE for what the manager and the first QP say of themselves. */
void client_report(struct client *client, int rank);

/* Says "holding NAME", and serves until the test has looked at the QPs and set that mark. */
void hold(const char *name);

/* The time limit is for conditions that no call on the job reports. */
#define SERVE_UNTIL(condition) \
    while (!(condition))       \
    OK(wu_poll(job, NULL, 0, 1))

#endif
