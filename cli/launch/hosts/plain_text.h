/* Undoes what editors and other systems do to a text that is meant to be ASCII: byte order marks,
 * UTF-16 that has one, carriage returns and no-break spaces. The caller frees the result. */
#ifndef WIREUP_CLI_LAUNCH_HOSTS_PLAIN_TEXT_H
#define WIREUP_CLI_LAUNCH_HOSTS_PLAIN_TEXT_H

#include <stddef.h>

char *plain_text_from(const char *text);

/* Returns 0, or a negative errno with a text that names the file. */
int plain_text_read(const char *path, size_t limit, char **text);

#endif
