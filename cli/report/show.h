/* The pieces of text that several commands share. */
#ifndef WIREUP_CLI_REPORT_SHOW_H
#define WIREUP_CLI_REPORT_SHOW_H

#include "report/report.h"

/* How many, on which hosts, and which were lost. */
void print_ranks(const json_t *root);

/* An entry of "paths", as "12 over tcp (eth0)". */
struct words show_path(const json_t *root, const json_t *path);

/* The number of pairs that work. */
double count_working(const json_t *root);

/* A map for each rail, with its legend. */
void print_heat_maps(const struct report *report);

/* What follows any command's own text: counters, findings and the last word. */
void print_conclusion(const struct report *report);

#endif
