/* Reads a saved result. */
#ifndef WIREUP_CLI_OUTPUT_LOAD_H
#define WIREUP_CLI_OUTPUT_LOAD_H

#include "output/report.h"

/* These open `report` and return 0, or return a negative errno with a text that says what is wrong
 * with the result that is called `name`. */
int report_parse(struct report *report, const char *text, const char *name);
int report_load(struct report *report, const char *path);

#endif
