/* The ranks of one host check in together, so that the root pays for a host and not for each rank.
 *
 * The first to bind an abstract socket is the leader, and the others are its members. It tells them
 * how it reaches the root, forwards their requests on its own connection, and hands them the table.
 * Like the tree, this is only a short cut: a member that meets any trouble dials the root itself.
 */
#ifndef WIREUP_BOOTSTRAP_HOST_GROUP_H
#define WIREUP_BOOTSTRAP_HOST_GROUP_H

#include "bootstrap/boot.h"
#include "bootstrap/registry.h"
#include "net/framed.h"

/* What a rank learns from its connection to the root, and needs for its table entry. */
struct root_route {
    struct address own, root; /* the two ends; all zeros unless it is TCP */
    uint32_t features;        /* the server's */
};

void put_root_route(struct writer *writer, const struct root_route *route);
struct root_route get_root_route(struct reader *reader);
void send_root_route(struct framed_conn *conn, const struct root_route *route);

/* The leader's state. All zeros is a closed group, on which only host_group_open has any effect. */
struct host_group {
    struct boot *boot;
    struct listener listener;
    struct list members;
    int count;
    struct root_route route; /* once `has_route` */
    bool has_route;
    bool has_news;      /* a member has changed since the last report to the root */
    int64_t changed_at; /* when a member last connected, sent its request or left */
};

/* Whether this rank should join through a group, and its socket's address if so. A host's groups
 * are numbered from 0. A leader that has no room answers JOIN_RETRY, which means: try the next. */
bool host_group_locate(const struct boot *boot, const char *root_name, int number,
                       struct address *address);

/* Fails if another rank is the leader. */
int host_group_open(struct host_group *group, struct boot *boot, const struct identity *self,
                    const struct address *address);
void host_group_close(struct host_group *group);

void host_group_set_route(struct host_group *group, const struct root_route *route);

/* Until when the leader should wait for more members before it reports to the root. */
int64_t host_group_settles_at(const struct host_group *group);

/* Sends the root the requests that have changed; or on a new connection, all of them. */
void host_group_report(struct host_group *group, struct framed_conn *root, bool is_new);

/* Hangs up on a member whom the root has not taken, so that it dials the root itself. */
void host_group_dismiss(struct host_group *group, struct reader client_id);

/* Hands boot->table to the members that are in it, and takes no more. */
void host_group_deliver(struct host_group *group);

#endif
