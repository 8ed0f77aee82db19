/* A job's log. */
#include "util/log.h"

#include "util/error.h"
#include "util/linux.h"
#include "util/signals.h"

#include <stdarg.h>
#include <stdio.h>

static void write_line(const char *line, size_t size)
{
    NO_SIGPIPE; /* standard error may be a pipe that nobody reads */

    TEMP_FAILURE_RETRY(write(STDERR_FILENO, line, size));
}

static const char *label(int level)
{
    return level <= LOG_ERR ? "error: " : level == LOG_WARNING ? "warning: " : "";
}

void log_say(const struct log *log, int level, const char *format, ...)
{
    char text[ERROR_MAX], line[ERROR_MAX + 64], who[24] = "";
    va_list arguments;

    if (level > log->level)
        return;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (log->write) {
        log->write(log->arg, level, text);
        return;
    }
    if (log->rank >= 0)
        snprintf(who, sizeof who, "[%d]", log->rank);
    int size = snprintf(line, sizeof line, "wireup%s: %s%s\n", who, label(level), text);
    write_line(line, (size_t)size);
}
