/* Passes the table down a tree of temporary connections, so that the server need not send N copies.
 * It is only a short cut: the server answers any rank that the tree misses. */
#ifndef WIREUP_BOOTSTRAP_TREE_H
#define WIREUP_BOOTSTRAP_TREE_H

#include "bootstrap/boot.h"
#include "bootstrap/join_relay.h"

struct tree_node {
    struct boot *boot;
    struct listener listener;
    struct framed_conn from_parent;
    struct join_relay *relay; /* gets the callers that the root has referred to this port */
};

/* Listens at `address` and fills in its port. A table that comes goes to boot->table. */
int tree_listen(struct tree_node *tree, struct boot *boot, const struct identity *self,
                struct address *address);

/* Harmless on a node that is all zeros, or closed. */
void tree_close(struct tree_node *tree);

/* Sends boot->table to this rank's children, and waits a few seconds at most. */
void tree_send_table(struct boot *boot, const struct identity *self);

#endif
