/* Errors. A function that fails returns a negative errno, and leaves the detail in a text that each
 * thread has of its own. A failure that outlives the call is stored as a `struct error`.
 *
 * Code decides by an error's fields, never by its words. */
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

/* Copies the text to where wu_error reads it. Errors that the library handles never get there. */
void error_keep(void) __attribute__((cold));
const char *error_kept(void);

/* These set the text and give the negative errno. As macros, they let analysers see the sign. */
#define fail(code, ...) (error_set(__VA_ARGS__), -(code))
#define fail_errno(...) error_negate(error_set_errno(__VA_ARGS__))
#define fail_memory(what) fail(ENOMEM, "out of memory for %s", what)

static inline int error_negate(int code)
{
    return code > 0 ? -code : -EIO;
}

/* What was being done with a peer when it failed. */
enum error_step {
    STEP_NONE,        /* the detail says it all */
    STEP_CONNECT,     /* dialling it, or choosing a path */
    STEP_COMMUNICATE, /* using a path that had opened */
    STEP_LEAVE,       /* it called wu_leave */
};

/* Whose fault it is, where that changes what is done or advised. */
enum error_cause {
    CAUSE_OTHER,
    CAUSE_SETTING,        /* a setting is bad, or the two ranks' settings conflict */
    CAUSE_NO_DESCRIPTORS, /* either process is at RLIMIT_NOFILE */
};

/* All zeros means no error. */
struct error {
    int code; /* a negative errno */
    int peer; /* the rank that `step` is about */
    enum error_step step;
    enum error_cause cause;
    char *detail; /* owned; names neither the step nor the peer. Read it with error_detail. */
};

/* Stores `code` and this thread's text. The other fields stay as the caller has set them. */
void error_store(struct error *error, int code);
void error_clear(struct error *error);

/* Never NULL, even if there was no memory to store it. */
const char *error_detail(const struct error *error);

/* As `fail`, with the stored code and detail. */
int error_raise(const struct error *error);

/* As error_raise, in the words that a user reads: "rank 0 lost rank 3 (n03): " and the detail. */
int error_raise_for_user(const struct error *error, int own_rank, const char *peer_name);

#endif
