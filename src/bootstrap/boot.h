/* How ranks meet. A boot method gives this process its rank, the job's secret, and the table of
 * every rank's peer address.
 *
 * Where the launcher or the program provides an allgather, the addresses go through that
 * (allgather.h). Otherwise each rank is a client (client.h) of a bootstrap server (server.h), which
 * runs in rank 0 or in `wireup run`. */
#ifndef WIREUP_BOOTSTRAP_BOOT_H
#define WIREUP_BOOTSTRAP_BOOT_H

#include "bootstrap/launcher_env.h"
#include "bootstrap/table.h"
#include "net/dialer.h"
#include "net/listener.h"

#include <limits.h>

/* Where the other ranks may be. */
enum reach { REACH_NOBODY, REACH_LOCAL, REACH_ANYWHERE };

/* What a join over TCP has shown of this rank's address. One that is not known is all zeros. */
struct join_addresses {
    struct address own;        /* its end of the connection to the root */
    struct address translated; /* the same as the others see it through NAT; from an earlier join */
    bool named; /* the user gave the root's name or address, and so chose this network */
};

/* Calls into the peer layer, since peer addresses are opaque here. */
struct boot_address_ops {
    /* Opens this rank's listeners, and writes its peer address. */
    int (*write)(void *arg, enum reach reach, struct writer *peer_address);
    /* The same for a second set of sockets, which go to the bootstrap server's `listener`. */
    int (*write_for_server)(void *arg, enum reach reach, struct writer *peer_address,
                            struct listener *listener);
    /* Where to dial a peer address, once ours is written. Returns how many targets, or an error. */
    int (*targets)(void *arg, struct reader peer_address,
                   struct dial_target targets[DIAL_TARGETS_MAX]);
};

/* What wu_join_with was given. */
struct boot_allgather {
    int rank, size;
    int (*allgather)(void *arg, const void *mine, size_t size, void *all);
    void *arg;

    /* For a fresh path: the numbers that these ranks keep, in a job whose others are absent. */
    const int *job_ranks; /* or NULL */
    int job_size;
};

struct boot {
    /* Input. The rank and size in the settings are filled in from the launcher. */
    struct settings *settings;
    struct log *log;
    struct poller *poller;
    const struct boot_address_ops *addresses;
    void *arg;
    const struct boot_allgather *allgather; /* NULL except under wu_join_with */

    /* Output. The caller frees the table, also after a failure. */
    int rank;
    struct table table;
    uint8_t secret[SECRET_SIZE];
    struct join_addresses join;
    pid_t launcher; /* the process from which all local ranks descend, or 0 */

    /* For the methods. */
    struct launcher_env env;
    int64_t deadline;
    char default_key[PATH_MAX]; /* the file, if the key came from it; else empty */
    int handshake_id; /* in place of a rank in the join's handshakes: a negative hash of the job */
    struct reader own_address; /* this rank's peer address; empty until boot_make_address */
    uint8_t own_address_bytes[PEER_ADDRESS_MAX];
};

int boot_join(struct boot *boot);

/* For a process that has failed before its join: takes part in the program's allgathers, so that
 * the other ranks fail too, with the present error text. */
void boot_decline(const struct boot_allgather *given, int error);

/* ---- The methods. Each sets `rank` and `table`, and mixes what it knows into `secret`. ---- */

int boot_alone(struct boot *boot);
int boot_by_launcher(struct boot *boot);
int boot_by_tcp(struct boot *boot);
int boot_by_pmi1(struct boot *boot);
int boot_by_pmix(struct boot *boot);
int boot_by_allgather(struct boot *boot);

/* As boot_by_tcp, for ranks that have joined before. They have a secret, a job name in `env`, their
 * ranks, and rank 0's peer address of that join. */
int boot_again(struct boot *boot, enum reach reach, struct reader rank0_address);

/* Takes the rank and size that `source` gives, unless the settings say otherwise. */
int boot_set_rank_and_size(struct boot *boot, const char *source, int rank, int size);

/* Opens this rank's listeners and writes its peer address, unless that has been done. */
int boot_make_address(struct boot *boot, enum reach reach);

/* As table_parse, and finds this rank in it. */
int boot_take_table(struct boot *boot, uint8_t *bytes, size_t length, bool mapped);

/* ---- The user's default key, for a join to which no launcher or setting gives one (key.c) ---- */

/* Puts the default key in the settings, unless they have a key. Its file is made at first use. */
int key_take_default(struct boot *boot);

/* Where the default key is, or would be made. Returns how much of the path is the home directory,
 * or a negative errno. */
int key_default_path(char path[PATH_MAX]);

/* The secret for attached peers: from the key in the settings, or else from the default key, whose
 * file is then stored in `path`. */
int key_for_attaching(const struct settings *settings, uint8_t key[SECRET_SIZE],
                      char path[PATH_MAX]);

/* Appends to the present error text what to do about ranks whose keys differ. */
void key_add_advice(const struct boot *boot);

#endif
