/* One rank of scale.py's jobs. After each step it notes what it has cost, and prints that last. */
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <wireup/wireup.h>

#include "traffic.h"

static wu_job *job;
static int rank, size;
static char notes[4096];

static void check(int rc)
{
    if (rc < 0) {
        fprintf(stderr, "scale_rank: %s\n", wu_error());
        exit(1);
    }
}

static void note(const char *step, const char *name, double value)
{
    size_t used = strlen(notes);
    snprintf(notes + used, sizeof notes - used, " %s.%s=%.15g", step, name, value);
}

static double seconds(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static double status_bytes(const char *field)
{
    FILE *file = fopen("/proc/self/status", "r");
    double kib = 0;
    for (char line[256]; file && fgets(line, sizeof line, file);)
        if (strncmp(line, field, strlen(field)) == 0)
            kib = strtod(line + strlen(field), NULL);
    if (file)
        fclose(file);
    return kib * 1024;
}

static int count_descriptors(void)
{
    DIR *directory = opendir("/proc/self/fd");
    int count = -3; /* ".", ".." and the directory's own */
    while (directory && readdir(directory))
        count++;
    if (directory)
        closedir(directory);
    return count;
}

static void note_costs(const char *step)
{
    note(step, "at", seconds(CLOCK_MONOTONIC));
    note(step, "cpu", seconds(CLOCK_PROCESS_CPUTIME_ID));
    note(step, "memory", status_bytes("RssAnon:") + status_bytes("RssShmem:"));
    note(step, "descriptors", count_descriptors());
    note(step, "sent", (double)traffic->sent);
    note(step, "received", (double)traffic->received);
    note(step, "writes", (double)traffic->writes);
}

static void ring(void)
{
    int token = 0;
    if (rank > 0)
        check(wu_recv(job, rank - 1, 0, &token, sizeof token, NULL));
    token++;
    check(wu_send(job, (rank + 1) % size, 0, &token, sizeof token));
    if (rank == 0) {
        check(wu_recv(job, size - 1, 0, &token, sizeof token, NULL));
        note("ring", "token", token);
    }
}

/* On paths that are open already, so that no write belongs to a handshake. */
static void collectives(void)
{
    int *all = calloc((size_t)size, sizeof *all);
    check(wu_allgather(job, &rank, sizeof rank, all));
    check(wu_barrier(job));
    note_costs("connected");
    check(wu_barrier(job));
    note_costs("again");
    check(wu_allgather(job, &rank, sizeof rank, all));
    note_costs("allgather");
    for (int each = 0; each < size; each++)
        if (all[each] != each)
            abort();
    free(all);
    check(wu_publish(job, WU_SCOPE_ALL, "k", &rank, sizeof rank));
    check(wu_fence(job));
    note_costs("fence");
}

int main(int argc, char **argv)
{
    const char *steps = argc > 1 ? argv[1] : "";

    note_costs("start");
    check(wu_join(NULL, &job));
    rank = wu_rank(job);
    size = wu_size(job);
    note_costs("join");
    if (strcmp(steps, "join") != 0) {
        ring();
        note_costs("ring");
        check(wu_barrier(job));
        note_costs("barrier");
    }
    if (strcmp(steps, "collectives") == 0)
        collectives();
    check(wu_leave(job));
    printf("rank=%d%s\n", rank, notes);
    return 0;
}
