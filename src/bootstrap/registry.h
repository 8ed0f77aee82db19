/* Which ranks have joined, and the outcome of the join: a state machine that does no I/O. */
#ifndef WIREUP_BOOTSTRAP_REGISTRY_H
#define WIREUP_BOOTSTRAP_REGISTRY_H

#include "bootstrap/table.h"
#include "util/error.h"
#include "util/list.h"
#include "util/secret.h"

/* A connection of the join (net/framed.h) carries one request, and at most one answer. Beside
 * those, it may carry those from JOIN_MEMBERS on, which are for host_group.h and join_relay.h. */
enum join_message {
    JOIN_REQUEST = 1,  /* body: a struct join_request */
    JOIN_RETRY,        /* number: the client's slot, or negative; body: milliseconds to wait (4) */
    JOIN_REFUSED,      /* number: an errno; body: its text */
    JOIN_TABLE,        /* body: the table */
    JOIN_SHARED_TABLE, /* number: the table's length; beside it, a memfd that holds the table */
    JOIN_MEMBERS,      /* to the server. Body: the requests of some members */
    JOIN_NOT_TAKEN,    /* number: 0, or which of a relay's children sent it; body: a client id */
    JOIN_ROUTE,        /* to a member, or to a relay. Body: a struct root_route */
    JOIN_RELAYED,      /* to the server. Body: a struct relayed, and more of them */
    JOIN_HEARTBEAT,    /* to a relay's child */
    JOIN_PASSED_ON,    /* to a relay's child: the server is told that it has the table */
};

enum { CLIENT_ID_SIZE = 16, JOIN_REQUEST_MAX = TABLE_ENTRY_MAX + 128, JOIN_MEMBERS_MAX = 16 * KIB };

/* What a client sends each time it connects. */
struct join_request {
    int rank;           /* or RANK_AUTO */
    int size, min_size; /* 0: unset */
    int slot;           /* from an earlier JOIN_RETRY, or -1 */
    int64_t time_left;  /* until its join_timeout */
    bool has_table;
    uint8_t client_id[CLIENT_ID_SIZE]; /* random: tells a retry from a second process */
    uint8_t key_fingerprint[SIGNATURE_SIZE];
    struct reader entry;
};

void put_join_request(struct writer *writer, const struct join_request *request);
struct join_request get_join_request(struct reader *reader);

/* How a rank's request reached the server. All zeros if the rank came by itself. */
struct via {
    uint32_t leader; /* the server's number for the connection */
    int child;       /* if that is a relay's, the relay's number for its child; otherwise 0 */
};

struct rank_slot {
    uint8_t *entry; /* NULL while empty */
    size_t entry_size;
    struct list in_bucket; /* while it has an entry */
    uint8_t client_id[CLIENT_ID_SIZE], key_fingerprint[SIGNATURE_SIZE];
    bool automatic; /* gives way to a rank that asks for this number */
    bool answered;  /* it has the outcome */
    struct via via;
    char *ended; /* how its process ended, if the launcher has seen that */
};

enum registry_state { REGISTRY_GATHERING, REGISTRY_COMPLETE, REGISTRY_FAILED };

struct rank_registry {
    enum registry_state state;
    int size, min_size;
    struct rank_slot *slots;
    struct list *buckets; /* a hash table of the slots by client id, with `size` lists */
    int joined, answered, ended, first_ended, first_free;
    int64_t deadline;     /* the earliest of all ranks', so that all get one outcome */
    struct table table;   /* when complete */
    struct error failure; /* when failed */
};

int registry_open(struct rank_registry *registry, int size);
void registry_close(struct rank_registry *registry);

/* Empties it for another join of the same processes. */
void registry_reset(struct rank_registry *registry);

/* The slot of this client, or -1. It looks at `guess` first, which is its rank if it named one. */
int registry_find(const struct rank_registry *registry, const uint8_t client_id[CLIENT_ID_SIZE],
                  int guess);

/* Returns the client's slot; -EAGAIN if it is too late for this join; or a refusal, with text. */
int registry_add(struct rank_registry *registry, const struct join_request *request, int64_t now);

/* The rank hung up or ended. While gathering, that frees its slot; later it counts as answered. */
void registry_release(struct rank_registry *registry, int rank);
void registry_note_ended(struct rank_registry *registry, int rank, const char *how);

/* Leaves REGISTRY_GATHERING if the outcome is settled, and returns whether it did. */
bool registry_decide(struct rank_registry *registry, int64_t now);

/* Takes an outcome that was decided elsewhere: an errno and its text, or 0 and the table. */
void registry_adopt(struct rank_registry *registry, int error, struct reader body);

#endif
