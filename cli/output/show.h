/* The pieces of text that several commands share. */
#ifndef WIREUP_CLI_OUTPUT_SHOW_H
#define WIREUP_CLI_OUTPUT_SHOW_H

#include "common/terminal.h"
#include "output/report.h"

/* Of a table of figures. A list of these ends with one that has no title. */
struct column {
    const char *title, *field;
    int width, decimals;
    double unit;
};

/* Each ends a line of such a table, whose label the caller has printed. */
void print_titles(const struct column *columns);
void print_figures(const json_t *row, const struct column *columns, enum colour colour);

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
