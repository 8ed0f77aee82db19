/* Host names, addresses, and patterns such as "r[0-3]n[01-16,20]". What passes here cannot be taken
 * for an option or for shell syntax. */
#ifndef WIREUP_CLI_LAUNCH_HOSTS_NAMES_H
#define WIREUP_CLI_LAUNCH_HOSTS_NAMES_H

#include "common/common.h"

#include <stdbool.h>

enum { NAMES_MAX = 1000000 };

#define DIGITS "0123456789"

/* Whether it is an IPv6 address, with or without a zone; and whether it is any address. */
bool names_is_ipv6(const char *text);
bool names_is_address(const char *text);

bool names_is_number(const char *text);

/* Whether they differ only in their numbers or ranges, as "n1" and "n[2-4]" do. Addresses never. */
bool names_are_alike(const char *a, const char *b);

/* Whether it reads more like a word of a title than a host: it has capitals, and no number. */
bool names_is_title_word(const char *text);

/* One spelling for all that mean the same: in lower case, without a final dot, or as inet_ntop. */
struct words names_canonical(const char *name);

/* These return a negative errno, with an error text, if the text is refused. */
int names_check_length(const char *text); /* of what may be copied for each name of a range */
int names_check_user(const char *user);

/* Cuts ":SUFFIX" from the word, and the brackets from an IPv6 address. *suffix is NULL for none. */
int names_cut_suffix(char **word, char **suffix);

/* How many names the pattern stands for, without making them. */
long names_count(const char *pattern);

/* Calls `take` with each name of the pattern, in order, and returns how many there were. With the
 * names that came `before`, there may be NAMES_MAX. */
long names_expand(const char *pattern, size_t before, void (*take)(void *arg, const char *name),
                  void *arg);

/* Whether it is "localhost", this host's own name, or an address of one of its interfaces. No name
 * server is asked. */
bool names_is_this_host(const char *name);

#endif
