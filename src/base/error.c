/* The words that go with a negative errno. */
#include "base/error.h"

#include "base/text.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

static _Thread_local struct error_texts own;
static struct error_texts *(*_Atomic shared)(void);

struct error_texts *error_texts(void)
{
    struct error_texts *(*of_library)(void) = shared;

    return of_library ? of_library() : &own;
}

void error_share(struct error_texts *(*of_library)(void))
{
    if (of_library != error_texts && shared != of_library)
        shared = of_library;
}

static void set(const char *format, va_list arguments) PRINTF_LIKE(1, 0);

static void set(const char *format, va_list arguments)
{
    char copy[ERROR_MAX];

    vsnprintf(copy, sizeof copy, format, arguments);
    text_copy(error_texts()->current, ERROR_MAX, copy);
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
    char *current = error_texts()->current;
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
    return error_texts()->current;
}

void error_keep(void)
{
    text_copy(error_texts()->kept, ERROR_MAX, error_text());
}
