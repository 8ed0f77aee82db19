/* The bootstrap server of `wireup run`. It serves any number of joins, one after another. Each rank
 * needs WIREUP_RANK, WIREUP_SIZE and RUN_CONTACT_VARIABLE; method_launcher.c is the rank's side.
 *
 * On one host, one run_server does it all. On several, each host's agent has a run_server for its
 * own ranks, which reports to one run_aggregator in the launcher. The aggregator decides each join,
 * and sends the outcome once to each host. All of this works inside poller_run. */
#ifndef WIREUP_BOOTSTRAP_RUN_SERVER_H
#define WIREUP_BOOTSTRAP_RUN_SERVER_H

#include "progress/poller.h"
#include "util/log.h"
#include "util/secret.h"

#define RUN_CONTACT_VARIABLE "WIREUP_LAUNCHER"

/* Carries messages between a server and the aggregator: whole, in order, and privately. */
struct run_link {
    void (*send)(void *arg, const void *bytes, size_t size); /* copies them; must not call back */
    void *arg;
};

/* A server sends a type (1 byte), the number of outcomes that it has had (4), and a body.
 * The aggregator sends an errno (4 bytes) and its text, or 0 and the table. */
enum run_report {
    REPORT_JOINED = 1, /* a join request */
    REPORT_HUNG_UP,    /* a client id */
    REPORT_ENDED,      /* a rank, and how it ended */
};

struct run_server;

/* `size` is the whole job's. On one host, `token` is NULL and `link` is all zeros. During a join,
 * the server holds up to half of the descriptor limit. */
int run_server_open(struct poller *poller, const struct log *log, int size, const char *token,
                    struct run_link link, struct run_server **out);
void run_server_close(struct run_server *run);

/* The value for RUN_CONTACT_VARIABLE. It holds the job's secret: keep it off command lines. */
const char *run_server_contact(const struct run_server *run);

/* A socket that every rank inherits under the same number. A rank in another network namespace
 * reaches the server through it. */
int run_server_inherited_fd(const struct run_server *run);

/* Tells the others not to wait for this rank. `how` reads like "exited with status 1". */
void run_server_rank_ended(struct run_server *run, int rank, const char *how);

/* Takes a message from the aggregator. A malformed one gives -EPROTO. */
int run_server_receive(struct run_server *run, const void *bytes, size_t size);

/* The server's key. The token is the last part of the contact. */
void run_token_key(const char *token, uint8_t key[SECRET_SIZE]);

struct run_aggregator;

/* `link` goes to every server. One that starts late must get what was sent before, in order. */
int run_aggregator_open(struct poller *poller, int size, struct run_link link,
                        struct run_aggregator **out);
void run_aggregator_close(struct run_aggregator *aggregator);

/* For run_server_open. It is the job's secret: keep it off command lines. */
const char *run_aggregator_token(const struct run_aggregator *aggregator);

/* Takes a message from any server. A malformed one gives -EPROTO. */
int run_aggregator_receive(struct run_aggregator *aggregator, const void *bytes, size_t size);

/* As run_server_rank_ended, for a rank whose host is lost. Servers report their own ranks. */
void run_aggregator_rank_ended(struct run_aggregator *aggregator, int rank, const char *how);

#endif
