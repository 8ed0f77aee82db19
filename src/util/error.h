/* The words that go with a negative errno. Each thread has its own. */
#ifndef WIREUP_UTIL_ERROR_H
#define WIREUP_UTIL_ERROR_H

#include "util/util.h"

#include <errno.h>

enum { ERROR_MAX = 1024 };

/* Sets this thread's text. An argument may be error_text() itself, to add context. */
void error_set(const char *format, ...) PRINTF_LIKE(1, 2) __attribute__((cold));

/* As error_set, followed by what errno means, with advice where there is any. Returns errno. */
int error_set_errno(const char *format, ...) PRINTF_LIKE(1, 2) __attribute__((cold));

const char *error_text(void);

/* Makes the present text the one that wu_error gives, which is error_kept. */
void error_keep(void) __attribute__((cold));
const char *error_kept(void);

/* These set the text and give the negative errno. They are macros so that analysers see the sign.
 */
#define fail(code, ...) (error_set(__VA_ARGS__), -(code))
#define fail_errno(...) error_negate(error_set_errno(__VA_ARGS__))
#define fail_memory(what) fail(ENOMEM, "out of memory for %s", what)

static inline int error_negate(int code)
{
    return code > 0 ? -code : -EIO;
}

#endif
