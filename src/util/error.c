/* The words that go with a negative errno. */
#include "util/error.h"

#include "util/text.h"

#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

static _Thread_local char current[ERROR_MAX], kept[ERROR_MAX];

static void set(const char *format, va_list arguments) PRINTF_LIKE(1, 0);

static void set(const char *format, va_list arguments)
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
