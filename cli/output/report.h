/* A command's result. It is built as JSON, and the text, CSV and HTML are made from that alone. */
#ifndef WIREUP_CLI_OUTPUT_REPORT_H
#define WIREUP_CLI_OUTPUT_REPORT_H

#include "common/common.h"
#include "output/outputs.h"
#include "output/pairs.h"

#include <jansson.h>
#include <stdio.h>

enum { REPORT_FORMAT = 1 };

#define ABRIDGED_NOTICE "This result was saved abridged: of the pairs it has only the suspect ones."

struct report;

/* How one command's results are shown. They may come from a file, so any field may be missing. */
struct layout {
    void (*print)(const json_t *root);
    const char *rows;           /* the array that CSV lists */
    const char *const *columns; /* its fields, up to a NULL */

    /* In place of `print` and `rows`, if the results are a table of pairs. */
    void (*print_pairs)(const struct report *report);
    bool measures_pairs;
};

extern const struct layout check_layout, latency_layout, bandwidth_layout, info_layout;
extern const struct layout matrix_layout, incast_layout, alltoall_layout;

struct report {
    json_t *root;
    json_t *ranks, *results, *findings; /* arrays in `root` */
    struct pairs *pairs;                /* or NULL. It stands for `results` */
    const struct layout *layout;        /* NULL: there are no results to show */
    enum status status;
    bool complete;
    bool retold; /* from a file, so that nobody has seen its failures on standard error */
};

struct finding {
    const char *kind;
    json_t *ranks; /* those to blame, or NULL; consumed */
    const char *advice;
    bool harmless; /* a note, which does not change the exit status */
};

void report_open(struct report *report, const char *command, const struct layout *layout);
void report_close(struct report *report);

/* Opens it on the content of a finished report. */
void report_adopt(struct report *report, json_t *root, const struct layout *layout);

/* Returns the finding, to which fields may be added. */
json_t *report_finding(struct report *report, struct finding finding, const char *format, ...)
    FORMATS(3, 4);

/* Removes the findings of this kind. */
void report_retract(struct report *report, const char *kind);

/* Says why the command cannot go on, and records it. `advice` may be NULL. */
void report_failure(struct report *report, enum status status, const char *advice,
                    const char *format, ...) FORMATS(4, 5);

/* Records that a signal cut the run short. */
void report_interruption(struct report *report);

/* Whether the test got as far as a figure, or as finding that a path carries nothing. */
bool report_has_measurements(const struct report *report);

/* Prints it, and saves it unless `outputs` is NULL. Returns the exit status. A report without
 * measurements replaces no file but another of its kind. */
int report_deliver(struct report *report, const struct outputs *outputs);

/* A JSON string from text of any origin, or null from NULL. */
json_t *report_string(const char *text);

/* For layouts. A missing field reads as "" or 0. */
const char *field_text(const json_t *object, const char *name);
double field_number(const json_t *object, const char *name);
const char *report_host(const json_t *root, int rank);

bool report_is_abridged(const struct report *report);
bool finding_is_fault(const json_t *finding);

/* Whether it is a whole number from 0 to below `limit`. */
bool is_count(const json_t *value, double limit);

/* What is wrong with a row's numbers, or NULL. */
const char *figures_fault(const json_t *row);

/* The ranks below `count` that are marked, as an array. */
json_t *marked_ranks(const bool *marks, int count);

/* A row's field in this unit, or "-" if it was not measured. */
struct words show_figure(const json_t *row, const char *field, double unit, int decimals);

/* An array of numbers, as "rank 3" or "ranks 3, 7-9". */
struct words show_ranks(const json_t *ranks);

#endif
