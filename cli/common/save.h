/* Writes a file so that a failure never leaves half of it in place of an old one. */
#ifndef WIREUP_CLI_COMMON_SAVE_H
#define WIREUP_CLI_COMMON_SAVE_H

#include <stdbool.h>
#include <stdio.h>
#include <sys/types.h>

/* Whether `path`, which may be NULL, is "-". */
bool save_is_stdout(const char *path);

/* Whether two paths, either of which may be NULL, name one file. */
bool save_is_same(const char *a, const char *b);

/* Whether `path`, which may be NULL, is the key_file or the user's default key. */
bool save_is_key(const char *path);

/* How many bytes a save to `path` would replace: 0 for a new file, and for a stream. */
off_t save_size_replaced(const char *path);

/* These return 0 or a negative errno. save_check tries everything short of writing. */
int save_check(const char *path);
int save(const char *path, void (*write)(FILE *file, const void *arg), const void *arg);

#endif
