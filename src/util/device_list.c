/* Reads the `device` setting. */
#include "util/device_list.h"

#include "util/text.h"

#include <string.h>

int device_next_item(const char **list, struct device_item *item)
{
    long port = 0;

    if (!*list || !**list || !text_next_item(list, item->text, sizeof item->text))
        return 0;
    const char *colon = strrchr(item->text, ':');
    size_t length = colon ? (size_t)(colon - item->text) : strlen(item->text);
    if (!length || length > DEVICE_NAME_MAX || (colon && !text_to_int(colon + 1, 1, 255, &port)))
        return -1;
    text_copy(item->name, length + 1, item->text);
    item->port = (int)port;
    return 1;
}

bool device_list_is_valid(const char *list)
{
    struct device_item item;
    int rc;

    while ((rc = device_next_item(&list, &item)) > 0)
        continue;
    return rc == 0;
}

bool device_item_names(const struct device_item *item, const char *name, int port)
{
    return strcmp(item->name, name) == 0 && (!item->port || !port || item->port == port);
}

bool device_list_allows(const char *list, const char *name, int port)
{
    bool is_allowed = !*list;
    struct device_item item;

    while (!is_allowed && device_next_item(&list, &item) > 0)
        is_allowed = device_item_names(&item, name, port);
    return is_allowed;
}
