/* Addresses as users write them in settings. Only their syntax: nothing here asks the system. */
#ifndef WIREUP_UTIL_ADDRESS_SYNTAX_H
#define WIREUP_UTIL_ADDRESS_SYNTAX_H

#include "util/util.h"

#include <net/if.h>

enum { HOST_TEXT_MAX = 256 };

/* Numeric IPv4, or IPv6 that may end in "%zone". */
struct ip_literal {
    uint8_t bytes[16];
    size_t size;            /* 4 or 16 */
    char zone[IF_NAMESIZE]; /* empty if there is none */
};

bool ip_literal_parse(const char *text, struct ip_literal *ip);

/* "host:port", "[v6%zone]:port", ":port", or the path of a Unix socket. */
struct host_port {
    char host[HOST_TEXT_MAX]; /* or the path; empty for every address of this host */
    int port;                 /* 0 for a path */
};

bool host_port_parse(const char *text, struct host_port *parsed);

/* An interface filter is a list of names, which may hold wildcards, and of subnets. `^` before an
 * item excludes it; before the first item, it excludes all that are listed. */
struct filter_item {
    bool is_excluded;
    char name[80]; /* matters only if subnet.size is 0 */
    struct ip_literal subnet;
    int prefix; /* of the subnet, in bits */
};

/* Takes the next item as text_next_item does. Returns 1, 0 at the end, or -1 if it is malformed. */
int filter_next_item(const char **filter, struct filter_item *item);
bool filter_is_valid(const char *filter);

#endif
