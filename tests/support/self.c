/* Reads this process's clocks, descriptors and mappings. */
#include <fcntl.h>
#include <sys/socket.h>
#include <time.h>

#include "support/case.h"

static double seconds(clockid_t clock)
{
    struct timespec time;
    OK(clock_gettime(clock, &time));
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

double now(void)
{
    return seconds(CLOCK_MONOTONIC);
}

double cpu_time(void)
{
    return seconds(CLOCK_PROCESS_CPUTIME_ID);
}

long self_status(const char *field)
{
    FILE *file = fopen("/proc/self/status", "re");
    size_t length = strlen(field);
    long value = -1;
    CHECK(file);
    for (char line[256]; fgets(line, sizeof line, file);)
        if (strncmp(line, field, length) == 0 && line[length] == ':')
            value = strtol(line + length + 1, NULL, 10);
    fclose(file);
    CHECK(value >= 0);
    return value;
}

bool is_open(int fd)
{
    return fcntl(fd, F_GETFD) >= 0;
}

bool is_connected_socket(int fd)
{
    struct sockaddr_storage address;
    socklen_t length = sizeof address;
    return getpeername(fd, (struct sockaddr *)&address, &length) == 0;
}

int count_descriptors(bool (*test)(int fd))
{
    int count = 0;
    for (int fd = 0; fd < DESCRIPTORS; fd++)
        count += test(fd);
    return count;
}

int each_segment(void (*visit)(char *memory, size_t size))
{
    FILE *file = fopen("/proc/self/maps", "re");
    int count = 0;
    CHECK(file);
    for (char line[512]; fgets(line, sizeof line, file);) {
        if (!strstr(line, " rw-s ") || !strstr(line, "/memfd:"))
            continue;
        void *start, *end;
        EQUAL(sscanf(line, "%p-%p", &start, &end), 2);
        if (visit)
            visit(start, (size_t)((char *)end - (char *)start));
        count++;
    }
    fclose(file);
    return count;
}

static bool is_inheritable(int fd)
{
    return fcntl(fd, F_GETFD) == 0;
}

struct process_state process_state(void)
{
    struct process_state state = {.threads = self_status("Threads"),
                                  .inheritable = count_descriptors(is_inheritable)};
    sigset_t mask;
    OK(sigprocmask(SIG_BLOCK, NULL, &mask));
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action = {0};
        sigaction(number, NULL, &action); /* libc refuses the two signals that it keeps */
        state.handlers[number] = action.sa_handler;
        state.blocked[number] = sigismember(&mask, number) == 1;
    }
    for (int i = 0; i < RLIM_NLIMITS; i++)
        OK(getrlimit(i, &state.limits[i]));
    return state;
}

void expect_state(const struct process_state *before)
{
    struct process_state state = process_state();
    EQUAL(state.threads, before->threads);
    EQUAL(state.inheritable, before->inheritable);
    CHECK(!memcmp(state.handlers, before->handlers, sizeof state.handlers));
    CHECK(!memcmp(state.blocked, before->blocked, sizeof state.blocked));
    CHECK(!memcmp(state.limits, before->limits, sizeof state.limits));
}
