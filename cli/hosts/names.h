/* Host names, addresses, and patterns such as "r[0-3]n[01-16,20]". What passes here cannot be taken
 * for an option or for shell syntax. */
#ifndef WIREUP_CLI_HOSTS_NAMES_H
#define WIREUP_CLI_HOSTS_NAMES_H

#include <stdbool.h>

enum { NAMES_MAX = 1000000 };

/* Whether it is an IPv6 address, with or without a zone. */
bool names_is_ipv6(const char *text);

/* These return a negative errno, with an error text, if the text is refused. */
int names_check_user(const char *user);

/* How many names the pattern stands for, without making them. */
long names_count(const char *pattern);

/* Calls `take` with each name of a pattern that names_count accepts, in order. */
int names_expand(const char *pattern, void (*take)(void *arg, const char *name), void *arg);

#endif
