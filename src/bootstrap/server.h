/* The root of a join, in rank 0 or in a launcher: ranks check in here and learn the outcome.
 *
 * It holds a rank's connection while descriptors allow, and otherwise tells it to come back. Ranks
 * on this host share one copy of a large table. Others pass it down a tree (relay.h), and the desk
 * serves whoever that does not reach. */
#ifndef WIREUP_BOOTSTRAP_SERVER_H
#define WIREUP_BOOTSTRAP_SERVER_H

#include "bootstrap/registry.h"
#include "net/listener.h"

/* The desk's feature bits in the handshake. */
enum {
    SERVER_ALL_LOCAL = 1,
    /* all ranks are on this host */ SERVER_USES_TREE = 2 /* use the tree */
};

struct boot_server {
    struct listener listener; /* add sockets to it */
    struct identity identity;
    struct rank_registry registry;
    struct list clients;
    int client_count;
    struct timer timer;
    int shared_table; /* a memfd, or -1 */
    bool tree_stalled;
    /* If set, somebody else decides. It gets each new check-in, and the ticket of each that hangs
     * up. */
    void (*on_change)(struct boot_server *server, bool taken, struct reader bytes);
    bool repeats;  /* serves one join after another */
    bool finished; /* otherwise: every rank has the outcome, or never will */
};

int boot_server_open(struct boot_server *server, struct poller *poller, const struct log *log,
                     const uint8_t key[SECRET_SIZE], int size, bool local);
void boot_server_close(struct boot_server *server);

/* Call after changing the roster. */
void boot_server_update(struct boot_server *server);

/* Call after registry_adopt. */
void boot_server_announce(struct boot_server *server);

/* How long a rank that is told to come back stays away. One in the tree may take several. */
int64_t boot_retry_interval(int size);
enum { RETRY_INTERVALS_MAX = 6 };

#endif
