/* Makes one of the library's calls into libc fail. The linker sends them here (--wrap). */
#ifndef TESTS_FAILING_INJECT_H
#define TESTS_FAILING_INJECT_H

#include <stdbool.h>
#include <stdint.h>

enum { SITES_MAX = 8192, FRAMES_MAX = 24 };

enum inject_mode {
    ONCE,      /* for lack of some resource */
    FOR_GOOD,  /* likewise, and so does every later call of that function */
    INTERRUPT, /* once, with EINTR */
};

/* Lives in memory that all the trials share. A site is a call stack, and how many times that has
 * come before in its trial. */
struct inject_record {
    uint64_t sites[SITES_MAX];
    int site_count;
    char function[32]; /* that failed in this trial, or empty */
    void *frames[FRAMES_MAX];
    int frame_count;
};

struct inject_plan {
    enum inject_mode how;
    int visits; /* only this many calls with one stack are sites, so a polling loop has an end */
    const char *only; /* the one function to try, or NULL */
};

/* The first call from a site that is not in the record will fail. */
void inject_start(struct inject_record *shared, struct inject_plan given);
void inject_stop(void);

/* For the wrappers. If the call is to fail, it sets errno. With an `error` of 0, only a signal can
 * make it fail. */
bool inject_failure(const char *function, int error, bool interruptible);

#endif
