/* Reads host lists: finds the format, and names the place of an error. */
#include "launch/hosts/list.h"

#include "launch/hosts/formats.h"
#include "launch/hosts/plain_text.h"

#include "util/error.h"

#include <stdlib.h>

static int read_any_format(struct host_list *list, struct lines *lines)
{
    if (inventory_detect(*lines))
        return inventory_read(list, lines);
    if (table_detect(*lines))
        return table_read(list, lines);
    if (etc_hosts_detect(*lines))
        return etc_hosts_read(list, lines);
    return hostfile_read(list, lines);
}

/* Consumes `text`. `path` is NULL for the value of an option. */
static int take_text(struct host_list *list, char *text, const char *path)
{
    struct lines lines = lines_open(text);
    size_t before = list->count;
    int rc = path ? read_any_format(list, &lines) : hostfile_read_option(list, &lines);

    free(text);
    if (rc < 0)
        return path ? fail(-rc, "%s:%d: %s", path, lines.number, error_text())
                    : fail(-rc, "--hosts: %s", error_text());
    return list->count > before ? 0 : fail(EINVAL, "%s names no host", path ? path : "--hosts");
}

int host_list_parse(struct host_list *list, const char *text)
{
    return take_text(list, plain_text_from(text), NULL);
}

int host_list_read(struct host_list *list, const char *path)
{
    char *text;
    int rc = plain_text_read(path, 64 * MIB, &text);

    return rc < 0 ? rc : take_text(list, text, path);
}

void host_list_free(struct host_list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        free(list->entries[i].name);
        free(list->entries[i].user);
    }
    free(list->entries);
}
