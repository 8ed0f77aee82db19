/* A command's result. It is built as JSON, and the text and the CSV are made from that alone. */
#ifndef WIREUP_CLI_REPORT_REPORT_H
#define WIREUP_CLI_REPORT_REPORT_H

#include "common.h"
#include "report/outputs.h"

#include <jansson.h>
#include <stdio.h>

/* How one command's results are shown. */
struct layout {
    void (*print)(const json_t *root);
    const char *rows;           /* the array that CSV lists */
    const char *const *columns; /* its fields, up to a NULL */
};

extern const struct layout check_layout, latency_layout, bandwidth_layout, info_layout;

struct report {
    json_t *root;
    json_t *ranks, *results, *findings; /* arrays in `root` */
    const struct layout *layout;        /* NULL: there are no results to show */
    enum status status;
    bool complete;
};

struct finding {
    const char *kind;
    json_t *ranks; /* those to blame, or NULL; consumed */
    const char *advice;
    bool harmless; /* a note, which does not change the exit status */
};

void report_open(struct report *report, const char *command, const struct layout *layout);
void report_close(struct report *report);

/* Takes the content of a finished report instead. */
void report_replace(struct report *report, json_t *root);

void report_finding(struct report *report, struct finding finding, const char *format, ...)
    FORMATS(3, 4);

/* Says why the command cannot go on, and records it. `advice` may be NULL. */
void report_failure(struct report *report, enum status status, const char *advice,
                    const char *format, ...) FORMATS(4, 5);

/* Records that a signal cut the run short. */
void report_interruption(struct report *report);

/* Prints it, and saves it unless `outputs` is NULL. Returns the exit status. */
int report_deliver(struct report *report, const struct outputs *outputs);

/* A JSON string from text of any origin, or null from NULL. */
json_t *report_string(const char *text);

/* For layouts. A missing field reads as "" or 0. */
const char *field_text(const json_t *object, const char *name);
double field_number(const json_t *object, const char *name);
const char *report_host(const json_t *root, int rank);

/* An array of ascending numbers, as "rank 3" or "ranks 3, 7-9". */
struct words show_ranks(const json_t *ranks);

void csv_write(FILE *file, const json_t *root, const struct layout *layout);

#endif
