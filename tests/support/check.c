/* Reports failed assertions. */
#include "support/check.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <wireup/wireup.h>

static _Thread_local char context[128] = "none";

void check_context(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
}

void check_failed(const char *file, int line, const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s:%d: FAILED: %s\n  context: %s\n  last wu_error: %s\n", file, line, text,
            context, wu_error());
    _exit(1); /* not exit: a leak report would bury the cause */
}

void check_equal(const char *file, int line, const char *what, int64_t actual, int64_t expected)
{
    if (actual == expected)
        return;
    const char *name = actual < 0 && actual > -4096 ? strerrorname_np((int)-actual) : NULL;
    check_failed(file, line, "%s is %" PRId64 " (%s), not %" PRId64, what, actual,
                 name ? name : "no errno", expected);
}

void check_at_most(const char *file, int line, const char *what, double actual, double limit)
{
    if (actual > limit)
        check_failed(file, line, "%s is %.9g, more than %.9g", what, actual, limit);
}

void check_text(const char *file, int line, const char *what, const char *text,
                const char *expected, bool whole)
{
    if (!text || (whole ? strcmp(text, expected) != 0 : !strstr(text, expected)))
        check_failed(file, line, "%s is \"%s\"; expected \"%s\"", what, text ? text : "(null)",
                     expected);
}
