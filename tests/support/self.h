/* What the kernel says about this process. */
#ifndef TESTS_SELF_H
#define TESTS_SELF_H

#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/resource.h>

/* In seconds. */
double now(void);
double cpu_time(void);

/* A number from /proc/self/status, such as "Threads". */
long self_status(const char *field);

/* Descriptors below this are looked at. */
enum { DESCRIPTORS = 1024 };

bool is_open(int fd);
bool is_connected_socket(int fd);
int count_descriptors(bool (*test)(int fd));

/* Counts the writable mappings of memfds, and shows each to `visit` unless that is NULL. */
int each_segment(void (*visit)(char *memory, size_t size));

/* What a library must leave as it found it. */
struct process_state {
    void (*handlers[NSIG])(int);
    bool blocked[NSIG];
    struct rlimit limits[RLIM_NLIMITS];
    long threads;
    int inheritable;
};

struct process_state process_state(void);
void expect_state(const struct process_state *before);

#endif
