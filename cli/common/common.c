/* What every part of the command shares. */
#include "common/common.h"

#include "common/array.h"
#include "common/terminal.h"

#include "util/clock.h"
#include "util/fd.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static volatile sig_atomic_t caught;

void say(const char *format, ...)
{
    char text[4096];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    terminal_sanitize(text);
    progress_clear();
    fprintf(stderr, "wireup: %s\n", text);
}

static void *required(void *memory)
{
    if (!memory) {
        say("out of memory");
        exit(STATUS_CANNOT_RUN);
    }
    return memory;
}

void *allocate(size_t count, size_t size)
{
    return required(calloc(count ? count : 1, size));
}

void *reallocate(void *memory, size_t count, size_t size)
{
    return required(reallocarray(memory, count ? count : 1, size));
}

char *new_text(const char *format, ...)
{
    char *text;
    va_list arguments;

    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return required(length < 0 ? NULL : text);
}

void *array_grow(void *all, size_t count, size_t size)
{
    if ((count & (count - 1)) == 0)
        all = reallocate(all, 2 * count, size);
    memset((char *)all + count * size, 0, size);
    return all;
}

uint32_t hash_bytes(uint32_t seed, const void *bytes, size_t size)
{
    uint32_t hash = seed ^ 2166136261U;

    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const unsigned char *)bytes)[i]) * 16777619U;
    return hash;
}

size_t count_words(char *const *words)
{
    size_t count = 0;

    while (words[count])
        count++;
    return count;
}

void free_words(char **words)
{
    for (char **word = words; *word; word++)
        free(*word);
    free(words);
}

char *own_path(void)
{
    static char path[PATH_MAX];

    return *path || readlink("/proc/self/exe", path, sizeof path - 1) > 0 ? path
                                                                          : program_invocation_name;
}

double now(void)
{
    /* Counted from boot, a double would lose nanoseconds on a host that has been up for months. */
    static int64_t origin;

    if (!origin)
        origin = clock_now();
    return in_seconds(clock_now() - origin);
}

const char *plural(long count)
{
    return count == 1 ? "" : "s";
}

long raise_descriptor_limit(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
    return fd_limit();
}

static void on_signal(int number)
{
    caught = number;
}

void interrupt_catch(void)
{
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};

    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    signal(SIGPIPE, SIG_IGN);
}

int interrupt_signal(void)
{
    return caught;
}
