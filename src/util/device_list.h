/* The `device` setting: a list of RDMA devices, each with or without a port. */
#ifndef WIREUP_UTIL_DEVICE_LIST_H
#define WIREUP_UTIL_DEVICE_LIST_H

#include "util/settings.h"

struct device_item {
    char text[DEVICE_NAME_MAX + 8]; /* as written */
    char name[DEVICE_NAME_MAX + 1];
    int port; /* 0: any */
};

/* Takes the next item as text_next_item does. Returns 1, 0 at the end, or -1 if it is malformed. */
int device_next_item(const char **list, struct device_item *item);
bool device_list_is_valid(const char *list);

/* For these, a `port` of 0 stands for any. The empty list allows everything. */
bool device_item_names(const struct device_item *item, const char *name, int port);
bool device_list_allows(const char *list, const char *name, int port);

#endif
