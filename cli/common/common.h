/* What every part of the command shares: exit statuses, messages, memory and time. */
#ifndef WIREUP_CLI_COMMON_COMMON_H
#define WIREUP_CLI_COMMON_COMMON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FORMATS(text, first) __attribute__((format(printf, text, first)))

enum status { STATUS_OK, STATUS_FAULT, STATUS_USAGE, STATUS_CANNOT_RUN };
enum { STATUS_SIGNAL = 128 };

/* A short text, returned by value so that it can be an argument of printf. */
struct words {
    char text[256];
};

/* Writes a line to standard error. */
void say(const char *format, ...) FORMATS(1, 2);

/* For small things: these end the command when memory runs out. The caller frees the result. */
void *allocate(size_t count, size_t size) __attribute__((returns_nonnull, malloc));
void *reallocate(void *memory, size_t count, size_t size) __attribute__((returns_nonnull));
char *new_text(const char *format, ...) FORMATS(1, 2) __attribute__((returns_nonnull));

/* FNV-1a. `seed` is 0, or the hash of what came before. */
uint32_t hash_bytes(uint32_t seed, const void *bytes, size_t size);

/* For arrays that end with NULL. free_words frees each word, and the array. */
size_t count_words(char *const *words);
void free_words(char **words);

/* The file that this command runs from. */
char *own_path(void);

/* Monotonic seconds. INFINITY is a deadline that never comes. */
double now(void);

/* "s" unless `count` is 1. */
const char *plural(long count);

/* Raises the soft limit on descriptors to the hard one, and returns it. */
long raise_descriptor_limit(void);

/* From now on SIGINT and SIGTERM only leave a mark, and a closed pipe is an error like others. */
void interrupt_catch(void);

/* The signal that asked the command to stop, or 0. */
int interrupt_signal(void);

#endif
