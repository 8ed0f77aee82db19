/* A pair as an entry of "results". */
#ifndef WIREUP_CLI_OUTPUT_ENTRY_H
#define WIREUP_CLI_OUTPUT_ENTRY_H

#include "output/pairs.h"

/* With `measured`, it has the figures of `perf matrix`. */
json_t *entry_write(const struct pairs *pairs, const struct pair *pair, bool measured);

/* Adds it to the table. Returns what is wrong with it, or NULL. */
const char *entry_read(struct pairs *pairs, json_t *entry);

/* To six digits; null for 0. */
json_t *entry_figure(double value);

/* The fields that an entry shares with a rank's account of a trial. */
struct figures entry_read_figures(const json_t *object);
void entry_read_texts(struct pairs *pairs, json_t *object, struct pair *pair);

#endif
