/* The launcher's half of the `launcher` boot method: it gathers the ranks' cards, for any number of
 * joins one after another. Each rank needs WIREUP_RANK, WIREUP_SIZE and LAUNCH_VARIABLE. */
#ifndef WIREUP_BOOTSTRAP_LAUNCH_H
#define WIREUP_BOOTSTRAP_LAUNCH_H

#include "progress/poller.h"
#include "util/log.h"
#include "util/secret.h"

#define LAUNCH_VARIABLE "WIREUP_LAUNCHER"

struct launch;

/* Works inside poller_run. Holds up to half of the descriptor limit during a join. */
int launch_open(struct poller *poller, const struct log *log, int size, struct launch **out);
void launch_close(struct launch *launch);

/* The value for LAUNCH_VARIABLE. It holds the job's secret: keep it off command lines. */
const char *launch_ticket(const struct launch *launch);

/* A descriptor that every rank inherits under the same number. It is how a rank in another network
 * namespace reaches the launcher. */
int launch_door(const struct launch *launch);

/* Tells the others not to wait for this rank. `how` reads like "exited with status 1". */
void launch_rank_ended(struct launch *launch, int rank, const char *how);

/* ---- On several hosts: see head.h. ---- */

struct launch_link {
    void (*send)(void *arg, const void *bytes, size_t size); /* copies them; must not call back */
    void *arg;
};

/* As launch_open, for one host's part of a job of `size` ranks. `link` goes to the head. */
int launch_open_branch(struct poller *poller, const struct log *log, int size, const char *token,
                       struct launch_link link, struct launch **out);

/* Takes a message from the head. Junk gives -EPROTO. */
int launch_receive(struct launch *launch, const void *bytes, size_t size);

/* ---- Within this folder. ---- */

enum { LAUNCH_TOKEN_SIZE = 33 };
int launch_make_token(char token[LAUNCH_TOKEN_SIZE]);

/* The desk's key, from the last part of a ticket. */
void launch_key(const char *token, uint8_t key[SECRET_SIZE]);

#endif
