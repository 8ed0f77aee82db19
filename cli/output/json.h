/* Between the files of this folder: results as jansson's values. */
#ifndef WIREUP_CLI_OUTPUT_JSON_H
#define WIREUP_CLI_OUTPUT_JSON_H

#include "output/layout.h"
#include "output/output.h"

#include <jansson.h>

enum { RESULT_FORMAT = 1 };

/* With these, a loaded result is saved again with the members that this release does not know. */
struct saved_result {
    json_t *original;  /* the file, less its pairs */
    json_t *rewritten; /* the result as it was loaded, turned into JSON again */
};

/* All of it except its pairs, for which "results" is empty. */
json_t *result_to_json(const struct result *result);

/* Fills it from a document that load.c has checked. Its pairs are left to the caller. */
void result_from_json(struct result *result, json_t *root);

/* The entries of its "results", not counting pairs. */
size_t result_row_count(const struct result *result);

/* Whether the test began, so that there is more to show than findings. */
static inline bool result_has_run(const struct result *result)
{
    return layout_find(result->command) && (result->ranks.count || result_row_count(result));
}

/* A JSON string from text of any origin, or null from NULL. */
json_t *text_to_json(const char *text);

/* Whether it is a whole number from 0 to below `limit`. */
bool is_count(const json_t *value, double limit);

/* A pair as an entry of "results". */
json_t *pair_to_json(const struct matrix_result *matrix, const struct pair *pair);

/* Adds the entry to the table. Returns what is wrong with it, or NULL. */
const char *pair_from_json(struct pairs *pairs, const json_t *entry);

#endif
