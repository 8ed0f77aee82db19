/* Cuts a row of a table into cells. */
#ifndef WIREUP_CLI_LAUNCH_HOSTS_CELLS_H
#define WIREUP_CLI_LAUNCH_HOSTS_CELLS_H

#include "launch/hosts/lines.h"

/* As a separator: any run of blanks, so that no cell is empty or quoted. */
#define ALIGNED ' '

struct cells {
    char *rest; /* of the row; NULL after its last cell */
    char separator;
    struct lines *lines; /* where a quoted cell may go on; or NULL */
    bool unclosed;       /* a quote was still open at the end */
};

/* The next cell without its quotes and outer blanks, or NULL. Changes the row. */
char *cells_next(struct cells *cells);

#endif
