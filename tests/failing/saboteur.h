/* Makes one of the library's calls into libc fail. The linker sends them here (--wrap). */
#ifndef TESTS_FAILING_SABOTEUR_H
#define TESTS_FAILING_SABOTEUR_H

#include <stdbool.h>
#include <stdint.h>

enum { SITES_MAX = 8192, FRAMES_MAX = 24 };

enum sabotage {
    ONCE,      /* for lack of some resource */
    FOR_GOOD,  /* likewise, and so does every later call of that function */
    INTERRUPT, /* once, with EINTR */
};

/* Lives in memory that all the trials share. A site is a call stack, and how many times that has
 * come before in its trial. */
struct sabotage_record {
    uint64_t sites[SITES_MAX];
    int site_count;
    char function[32]; /* that failed in this trial, or empty */
    void *frames[FRAMES_MAX];
    int frame_count;
};

struct sabotage_plan {
    enum sabotage how;
    int visits; /* only this many calls with one stack are sites, so a polling loop has an end */
    const char *only; /* the one function to try, or NULL */
};

/* The first call from a site that is not in the record will fail. */
void saboteur_start(struct sabotage_record *shared, struct sabotage_plan given);
void saboteur_stop(void);

/* For the wrappers. If the call is to fail, it sets errno. With an `error` of 0, only a signal can
 * make it fail. */
bool saboteur_strikes(const char *function, int error, bool interruptible);

#endif
