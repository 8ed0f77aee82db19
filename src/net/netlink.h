/* Questions to the kernel about its routes, neighbours and queueing disciplines. */
#ifndef WIREUP_NET_NETLINK_H
#define WIREUP_NET_NETLINK_H

#include "util/codec.h"

#include <linux/rtnetlink.h>

/* Sends `request` and calls `take` with the body of each message of the answer. A question that
 * fails has no such message. Never waits: the kernel makes each part of an answer when it is due.
 */
void netlink_ask(const struct nlmsghdr *request, void (*take)(void *arg, struct reader body),
                 void *arg);

/* The value of the first attribute of this type. Empty if there is none. */
struct reader netlink_attribute(struct reader attributes, unsigned short type);

#endif
