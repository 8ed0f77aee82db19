/* The launcher's half of the `launcher` boot method: it gathers the ranks' cards, for any number of
 * joins one after another. Each rank needs WIREUP_RANK, WIREUP_SIZE and RUN_CONTACT_VARIABLE. */
#ifndef WIREUP_BOOTSTRAP_RUN_SERVER_H
#define WIREUP_BOOTSTRAP_RUN_SERVER_H

#include "progress/poller.h"
#include "util/log.h"
#include "util/secret.h"

#define RUN_CONTACT_VARIABLE "WIREUP_LAUNCHER"

struct run_server;

/* Works inside poller_run. Holds up to half of the descriptor limit during a join. */
int run_server_open_alone(struct poller *poller, const struct log *log, int size,
                          struct run_server **out);
void run_server_close(struct run_server *run);

/* The value for RUN_CONTACT_VARIABLE. It holds the job's secret: keep it off command lines. */
const char *run_server_contact(const struct run_server *run);

/* A descriptor that every rank inherits under the same number. It is how a rank in another network
 * namespace reaches the launcher. */
int run_server_inherited_fd(const struct run_server *run);

/* Tells the others not to wait for this rank. `how` reads like "exited with status 1". */
void run_server_rank_ended(struct run_server *run, int rank, const char *how);

/* ---- On several hosts: see head.h. ---- */

struct run_link {
    void (*send)(void *arg, const void *bytes, size_t size); /* copies them; must not call back */
    void *arg;
};

/* As run_server_open_alone, for one host's part of a job of `size` ranks. `link` goes to the head.
 */
int run_server_open(struct poller *poller, const struct log *log, int size, const char *token,
                    struct run_link link, struct run_server **out);

/* Takes a message from the head. Junk gives -EPROTO. */
int run_server_receive(struct run_server *run, const void *bytes, size_t size);

/* ---- Within this folder. ---- */

enum { RUN_TOKEN_SIZE = 33 };
int make_token(char token[RUN_TOKEN_SIZE]);

/* The desk's key, from the last part of a ticket. */
void key_of_token(const char *token, uint8_t key[SECRET_SIZE]);

#endif
