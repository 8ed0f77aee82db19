/* The bootstrap server, in rank 0 or in `wireup run`. Each rank sends it a join request, and gets
 * the outcome: the table of peer addresses, or an error.
 *
 * It keeps a rank's connection open while descriptors allow, and otherwise tells the rank to try
 * again later. Ranks on this host share one copy of a large table. The others pass the table down a
 * tree (tree.h), and the server answers any rank that the tree misses. A leader speaks for the
 * other ranks of its host (host_group.h), and a relay for other hosts (join_relay.h). */
#ifndef WIREUP_BOOTSTRAP_SERVER_H
#define WIREUP_BOOTSTRAP_SERVER_H

#include "bootstrap/boot.h"
#include "bootstrap/registry.h"
#include "net/framed.h"

/* The server's feature bits in the handshake. */
enum {
    SERVER_ALL_LOCAL = 1, /* all ranks are on this host */
    SERVER_USES_TREE = 2,
    SERVER_IS_CROWDED = 4, /* it may soon have to tell clients to try again later */
};

struct boot_server {
    struct listener listener; /* add sockets to it */
    struct identity identity;
    struct rank_registry registry;
    struct list clients;
    int client_count;
    uint32_t leaders;   /* connections so far that have sent the requests of others */
    struct list relays; /* the clients to which callers can be referred, oldest first */
    struct timer timer;
    int shared_table; /* a memfd, or -1 */
    bool tree_stalled;
    /* If set, the server does not decide the outcome itself. This gets each new join request
     * (`taken`), and the id of each client that hangs up. */
    void (*on_change)(struct boot_server *server, bool taken, struct reader bytes);
    bool repeats;  /* serves one join after another */
    bool finished; /* without `repeats`: every rank has the outcome, or never will */
};

int boot_server_open(struct boot_server *server, struct poller *poller, const struct log *log,
                     const uint8_t key[SECRET_SIZE], int size, bool local);
void boot_server_close(struct boot_server *server);

/* Call after changing the registry. */
void boot_server_update(struct boot_server *server);

/* Call after registry_adopt. */
void boot_server_announce(struct boot_server *server);

/* Sends a table, which must last until it has gone. To a process on this host, a large one goes as
 * the memfd *shared, which is made if that is -1. For another host, `shared` is NULL. */
void join_send_table(struct framed_conn *conn, const struct table *table, int *shared);

/* Whether the end of a client's connection shows that it has the outcome, or has died. If the
 * answer could not be sent, the client will try again, and so keeps its slot. */
bool join_client_is_gone(const struct framed_conn *conn, enum framed_end why);

/* Call after serving many clients. The table lies above their small blocks, which would otherwise
 * stay resident for good. */
void join_trim_heap(void);

/* How long a client waits before it tries again. One in the tree may wait several intervals. */
int64_t boot_retry_interval(int size);
enum { RETRY_INTERVALS_MAX = 6 };

/* ---- The server inside rank 0, for launchers that provide none ---- */

/* Its key is boot->secret. Add sockets to its listener, serve, and then close it. */
int rank0_server_open(struct boot_server *server, struct boot *boot, enum reach reach);
void rank0_server_close(struct boot_server *server);

/* Returns when every rank has the outcome. */
int rank0_server_run(struct boot_server *server, struct boot *boot);

#endif
