/* Adds entries to a host list, whatever the format that they come from.
 *
 * A format adds a host, describes it, and then settles it. `first` is the index from which on a
 * call applies, since one pattern makes many entries. Errors are negative errnos, with a text. */
#ifndef WIREUP_CLI_LAUNCH_HOSTS_ENTRIES_H
#define WIREUP_CLI_LAUNCH_HOSTS_ENTRIES_H

#include "launch/hosts/list.h"

#include <stdbool.h>

/* [USER@]PATTERN[:SLOTS], which it may change. */
int entries_add(struct host_list *list, char *word);

/* Whether entries_describe takes this NAME=. */
bool entries_has_attribute(const char *name);
int entries_describe(struct host_list *list, size_t first, const char *name, const char *value);

/* Gives slots to the entries that have none yet, and checks them against max_slots. */
int entries_settle(struct host_list *list, size_t first);

/* Keeps only the first mention of each host, for formats in which a repeat is no further slot. */
void entries_drop_repeats(struct host_list *list, size_t first);

/* A text that is the same for all mentions of one name, user and port. The caller frees it. */
char *entry_key(const struct entry *entry);

#endif
