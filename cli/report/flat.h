/* A short cut for reading the commonest kind of JSON object. */
#ifndef WIREUP_CLI_REPORT_FLAT_H
#define WIREUP_CLI_REPORT_FLAT_H

#include <jansson.h>

/* Reads an object that holds only numbers, literals and ASCII strings without escapes, and moves
 * `*text` past it. Anything else, valid or not, gives NULL and is left for jansson to judge. */
json_t *flat_object_read(const char **text);

#endif
