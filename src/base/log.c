/* A job's log. */
#include "base/log.h"

#include "base/error.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

/* Standard error may be a pipe that nobody reads, and the library promises no SIGPIPE. */
static void write_without_sigpipe(const char *line, size_t size)
{
    sigset_t pipe_only, before, pending;
    ssize_t written;

    sigemptyset(&pipe_only);
    sigaddset(&pipe_only, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &pipe_only, &before);
    sigpending(&pending);
    do
        written = write(STDERR_FILENO, line, size);
    while (written < 0 && errno == EINTR);
    if (written < 0 && errno == EPIPE && !sigismember(&pending, SIGPIPE))
        sigtimedwait(&pipe_only, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &before, NULL);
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
    write_without_sigpipe(line, (size_t)size);
}
