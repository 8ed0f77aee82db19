/* Reads host lists in any of the formats of formats.h. */
#ifndef WIREUP_CLI_LAUNCH_HOSTS_LIST_H
#define WIREUP_CLI_LAUNCH_HOSTS_LIST_H

#include <stddef.h>

enum { SLOTS_UNSET = -1 };

/* One mention of a host. Its texts are from keep_text. */
struct host_entry {
    const char *name;
    const char *user; /* or NULL */
    int port;         /* or 0 */
    int slots;
    int max_slots; /* or SLOTS_UNSET */
};

/* All zeros is an empty list. */
struct host_list {
    struct host_entry *all; /* an ARRAY */
    size_t count;
};

/* These append. They return 0, or a negative errno with a text that gives the place and cause. */
int host_list_parse(struct host_list *list, const char *text);
int host_list_read(struct host_list *list, const char *path);

#endif
