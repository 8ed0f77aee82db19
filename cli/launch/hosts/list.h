/* Reads host lists in any of the formats of formats.h. */
#ifndef WIREUP_CLI_LAUNCH_HOSTS_LIST_H
#define WIREUP_CLI_LAUNCH_HOSTS_LIST_H

#include <stddef.h>

enum { SLOTS_UNSET = -1 };

/* One mention of a host. */
struct host_entry {
    char *name;
    char *user; /* or NULL */
    int port;   /* or 0 */
    int slots;
    int max_slots; /* or SLOTS_UNSET */
};

/* All zeros is an empty list. */
struct host_list {
    struct host_entry *entries;
    size_t count, capacity;
};

/* These append. They return 0, or a negative errno with a text that gives the place and cause. */
int host_list_parse(struct host_list *list, const char *text);
int host_list_read(struct host_list *list, const char *path);

void host_list_free(struct host_list *list);

#endif
