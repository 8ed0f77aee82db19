/* Peers from outside the job.
 *
 * A process attaches by dialling one that listens. The two exchange their peer addresses over the
 * new control link (attach_message.h), and each makes a peer with a number of its own choice. They
 * then select a path as ranks do, with the listener as the lower rank. It holds CONFIRM back until
 * its program accepts, so no message can come sooner, and no accept waits for a slow peer. */
#ifndef WIREUP_PEER_ATTACH_H
#define WIREUP_PEER_ATTACH_H

#include "peer/attach_message.h"
#include "peer/peer.h"

enum {
    ATTACH_BACKLOG = 1024, /* the most attaches that wait to be accepted */
    ATTACH_ID = INT_MIN,   /* stands for both ranks in the handshake */
};

/* A program's wait for an attach or an accept. `done` runs once, unless the wait is cancelled or
 * the job is left. It gets the peer, or else NULL and an error with a text. */
struct attach_wait {
    void (*done)(struct attach_wait *wait, struct peer *peer, int error);
    struct list in_accepts;
    struct outgoing_attach *outgoing; /* NULL for an accept */
};

/* Either end of an attach, until the program has the peer's number. */
struct attach_setup {
    struct peers *peers;
    struct list in_stage;
    struct control_link *link; /* until `peer` takes it */
    struct peer *peer;
    /* Runs when that peer has connected or ended, and no longer refers to this. */
    void (*settled)(struct attach_setup *setup, struct peer *peer);
};

/* What a peer has in addition if it is attached. */
struct attached_peer {
    struct peer *peer;
    struct attach_setup *setup; /* NULL once the program has its number */
    uint64_t serial;            /* in the order of attaching, from 1 */
    bool is_forgotten;
    struct list in_forgotten;
    /* Of the attaching process, at both ends: its rank and incarnation are those of the ticket. */
    struct identity identity;
    struct address dialled; /* at the attaching end, if that was over TCP */
    void *texts;            /* those that wu_peer_info has returned about it */
    size_t address_size;
    uint8_t address[];
};

/* What a job has from its first wu_listen or wu_attach on. */
struct attachments {
    struct peers *peers;
    struct identity identity;
    char default_key[PATH_MAX]; /* the file, if the key came from it; else empty */
    struct local_address local;
    int count, capacity; /* of the numbers that follow the ranks in peers->all */
    uint64_t last_serial;
    void *by_incarnation;  /* a tsearch tree of the connected ones */
    struct list forgotten; /* those that have also ended, oldest first */

    /* attach_listen.c */
    struct listener listener;
    char address[SETTING_TEXT_MAX]; /* for wu_address; empty unless it listens */
    int held_port;                  /* as in struct peers */
    struct list accepts;
    struct list arriving, ready; /* setups without a path yet, and with one; oldest first */
    int arriving_count, ready_count, arriving_max;

    struct list outgoing; /* attach_dial.c's setups */
};

/* ---- For the public calls. `address` is as they take it. ---- */

int attach_listen(struct peers *peers, const char *address);

/* Set the wait's `done` first. In the first of these, it may run before the call returns. */
void attach_accept(struct peers *peers, struct attach_wait *wait);
int attach_start(struct peers *peers, const struct attach_targets *targets,
                 struct attach_wait *wait);
void attach_cancel(struct attach_wait *wait);

/* Whether the program has this number for an attached peer, which may have left or failed. */
bool attached_exists(const struct peers *peers, int rank);
void attached_forget(struct peer *peer);

/* The connected attached peer with this incarnation, or NULL. Of several it gives the newest, since
 * the process may have forgotten the others with a goodbye that is still on its way. */
struct peer *attached_find(const struct peers *peers, uint64_t incarnation);

static inline bool peer_is_forgotten(const struct peer *peer)
{
    return peer->attached && peer->attached->is_forgotten;
}

/* Whether an attached peer is connected, or one may come. */
bool attached_may_send(const struct peers *peers);

/* ---- For the other files of this folder. ---- */

/* attached.c */

/* Makes peers->attachments, unless it is there. */
int attachments_open(struct peers *peers);

/* The first stops all attaches under way, with no callback, but leaves the listener open. Both are
 * harmless without an open. */
void attachments_stop(struct peers *peers);
void attachments_close(struct peers *peers);

/* The peer in any state, even if the program does not have its number; or NULL. */
struct peer *attached_at(const struct peers *peers, int rank);

/* Takes over the connection, also on failure. Then set the link's owner and callbacks. */
int attach_open_link(struct peers *peers, struct connection connection, struct control_link **link);

/* Makes the setup's peer, and gives it the link. The listener's end also sends WELCOME. */
int attached_add(struct attach_setup *setup, const struct attach_message *greeting, bool is_lower);

/* Closes the setup's link, or forgets its peer. `settled` does not run. */
void attached_abandon(struct attach_setup *setup);

/* As destination_find. At the listener it gives no address, since only the other end can dial. */
void attached_destination(const struct peer *peer, struct destination *destination);

void attached_on_connected(struct peer *peer);
void attached_on_ended(struct peer *peer);

/* Sends a message other than WELCOME. */
void attach_send(struct attach_setup *setup, enum attach_message_type type);

/* attach_listen.c */

/* Takes over a connection that has passed the handshake. */
void attach_listener_take(struct peers *peers, struct connection connection);

/* Only the program's accept is missing for this peer's path. */
void attach_on_path_ready(struct peer *peer);
void attach_listener_stop(struct attachments *attachments);

/* attach_dial.c */

/* Takes over a connection to the listener, in place of the dial that is due. */
void attach_dial_take(struct attach_wait *wait, struct connection connection);
void attach_dial_stop(struct attachments *attachments);

#endif
