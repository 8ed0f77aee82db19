/* Looks through the environments of this process's ancestors. */
#include "bootstrap/ancestry.h"

#include "util/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { DEPTH_MAX = 32 };

static bool started_with(long pid, const char *name, const char *value)
{
    size_t capacity = 0, length = strlen(name);
    char path[48], *line = NULL;
    bool found = false;

    snprintf(path, sizeof path, "/proc/%ld/environ", pid);
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    while (!found && getdelim(&line, &capacity, '\0', file) > 0)
        found = strncmp(line, name, length) == 0 && line[length] == '=' &&
                strcmp(line + length + 1, value) == 0;
    free(line);
    fclose(file);
    return found;
}

/* The file reads "pid (name) state parent ...", and the name may hold anything. */
static long parent_of(long pid)
{
    char path[48], stat[2048];

    snprintf(path, sizeof path, "/proc/%ld/stat", pid);
    const char *end = text_read_file(path, stat, sizeof stat) > 0 ? strrchr(stat, ')') : NULL;
    return end && strlen(end) > 4 ? strtol(end + 4, NULL, 10) : 0;
}

int ancestry_depth(const char *variable)
{
    const char *value = getenv(variable);
    int depth = 0;

    for (long pid = getppid(); value && depth < DEPTH_MAX && started_with(pid, variable, value);
         pid = parent_of(pid))
        depth++;
    return depth;
}

pid_t ancestry_pid(int depth)
{
    long pid = getppid();

    for (; depth > 0 && pid > 0; depth--)
        pid = parent_of(pid);
    return (pid_t)pid;
}
