/* Each thread's error text, stored errors, and their wording. */
#include "util/error.h"

#include "util/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

static _Thread_local char current[ERROR_MAX], kept[ERROR_MAX];

PRINTF_LIKE(1, 0) static void set(const char *format, va_list arguments)
{
    char copy[ERROR_MAX];

    vsnprintf(copy, sizeof copy, format, arguments);
    text_copy(current, ERROR_MAX, copy);
}

void error_set(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    set(format, arguments);
    va_end(arguments);
}

int error_set_errno(const char *format, ...)
{
    int code = errno;
    va_list arguments;
    struct rlimit limit;

    va_start(arguments, format);
    set(format, arguments);
    va_end(arguments);
    text_append(current, ERROR_MAX, ": %s", strerror(code));
    if (code == EMFILE && getrlimit(RLIMIT_NOFILE, &limit) == 0)
        text_append(current, ERROR_MAX, " (RLIMIT_NOFILE is %llu: raise it with ulimit -n)",
                    (unsigned long long)limit.rlim_cur);
    return code;
}

const char *error_text(void)
{
    return current;
}

void error_keep(void)
{
    text_copy(kept, ERROR_MAX, error_text());
}

const char *error_kept(void)
{
    return kept;
}

void error_store(struct error *error, int code)
{
    free(error->detail);
    error->code = code;
    error->detail = strdup(current);
}

void error_clear(struct error *error)
{
    free(error->detail);
    *error = (struct error){0};
}

const char *error_detail(const struct error *error)
{
    return error->detail ? error->detail : strerror(-error->code);
}

int error_raise(const struct error *error)
{
    text_copy(current, ERROR_MAX, error_detail(error));
    return error->code;
}

int error_raise_for_user(const struct error *error, int own_rank, const char *peer_name)
{
    if (error->step == STEP_NONE)
        return error_raise(error);
    if (error->step == STEP_LEAVE)
        return fail(-error->code, "%s has left the job, so rank %d can no longer talk to it",
                    peer_name, own_rank);
    return fail(-error->code, "rank %d %s %s: %s", own_rank,
                error->step == STEP_CONNECT ? "cannot reach" : "lost", peer_name,
                error_detail(error));
}
