/* A job's log: standard error, or the caller's function. Levels are syslog's. */
#ifndef WIREUP_UTIL_LOG_H
#define WIREUP_UTIL_LOG_H

#include "util/util.h"

#include <syslog.h>

enum { LOG_OFF = -1 };

struct log {
    int level;
    int rank; /* for the prefix; negative while unknown */
    void (*write)(void *arg, int level, const char *text);
    void *arg;
};

void log_say(const struct log *log, int level, const char *format, ...) PRINTF_LIKE(3, 4);

#endif
