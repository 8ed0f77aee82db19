/* Finds the header of a table of hosts, which may have a title above it. */
#ifndef WIREUP_CLI_LAUNCH_HOSTS_HEADER_H
#define WIREUP_CLI_LAUNCH_HOSTS_HEADER_H

#include "common/common.h"
#include "launch/hosts/lines.h"

/* The columns that matter. All others are ignored. */
enum column { COLUMN_HOST, COLUMN_SLOTS, COLUMN_MAX_SLOTS, COLUMN_USER, COLUMN_PORT, COLUMNS };

struct header {
    int line;
    char separator;      /* as in cells.h */
    int width, named;    /* cells: all, and those that are not empty */
    int places[COLUMNS]; /* or -1 */
    struct words label;  /* of the hosts' column */
    struct words first;  /* the cell below that, or "" */
    bool from_sinfo;
};

/* Returns whether there is one. */
bool header_find(struct lines lines, struct header *header);

#endif
