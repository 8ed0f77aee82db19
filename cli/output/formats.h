/* The forms in which a result is saved. */
#ifndef WIREUP_CLI_OUTPUT_FORMATS_H
#define WIREUP_CLI_OUTPUT_FORMATS_H

#include "output/report.h"

void json_write(FILE *file, const struct report *report, enum abridge abridge);
void csv_write(FILE *file, const struct report *report);
void html_write(FILE *file, const struct report *report);

#endif
