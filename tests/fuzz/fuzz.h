/* What a fuzz target is, and how it takes its input apart. See docs/dev/testing.md. */
#ifndef WIREUP_TESTS_FUZZ_FUZZ_H
#define WIREUP_TESTS_FUZZ_FUZZ_H

#include "util/codec.h"
#include "util/error.h"

#include <stdlib.h>

struct target {
    const char *name;
    void (*run)(struct reader input);
    struct target *next;
};

void target_add(struct target *target);

/* Makes the process ready for it too. Exits if there is none of that name. */
const struct target *target_open(const char *name);

#define TARGET(name)                                              \
    static void fuzz_##name(struct reader input);                 \
    __attribute__((constructor)) static void add_##name(void)     \
    {                                                             \
        static struct target target = {#name, fuzz_##name, NULL}; \
        target_add(&target);                                      \
    }                                                             \
    static void fuzz_##name(struct reader input)

_Noreturn void broken(const char *promise, const char *file, int line);

#define REQUIRE(promise) ((promise) ? (void)0 : broken(#promise, __FILE__, __LINE__))

static inline unsigned get_byte(struct reader *input)
{
    return (unsigned)get_number(input, 1);
}

/* A byte below 240 stands for itself, and the rest for a number at some limit, or a longer one. */
uint64_t get_value(struct reader *input);

/* A length, as by get_value, and as many of those bytes as there are. */
struct reader get_piece(struct reader *input);

/* The caller frees these. The first has no byte to spare, so that ASan sees a read beyond it. */
uint8_t *copy_of(struct reader bytes);
char *text_of(struct reader bytes);

/* Cuts the text at its newlines, and ends the list with NULL. */
enum { LINES_MAX = 32 };
void split_lines(char *text, char *lines[LINES_MAX + 1]);

/* Whether the text has no control character. */
bool is_printable(const char *text);

/* The name of a file that holds the bytes until the next call. */
const char *file_of(struct reader bytes);

/* A socket from which the bytes can be read, and then the end. Close *far once done with it. */
int socket_of(struct reader bytes, int *far);

#endif
