/* A real job of two ranks, in which the input plays the other one. */
#ifndef WIREUP_TESTS_FUZZ_FIXTURE_H
#define WIREUP_TESTS_FUZZ_FIXTURE_H

#include "api/job.h"
#include "fuzz.h"

enum { FIXTURE_CALLS = 8, FIXTURE_REGIONS = 3 };

struct fixture {
    wu_job *job;
    struct peer *other;
    int link; /* the other rank's end */

    struct started {
        wu_request *request;
        uint8_t *buffer;
        void *allocated; /* freed as the request ends, so that ASan sees a later use */
        bool from_any;
    } calls[FIXTURE_CALLS];
    wu_region *regions[FIXTURE_REGIONS]; /* writable, read-only and allocated; with secrets of 0 */
    uint8_t *writable, *read_only;
    wu_remote *remote;
};

/* Joins as rank 0 or 1, with a link to the other rank on which nothing has been agreed. */
void fixture_open(struct fixture *fixture, int rank, const char *transports, const char *setting);

/* Says what a rank says to agree on the transport. With shm, the job must be rank 0. */
void fixture_connect(struct fixture *fixture, enum transport_id transport);

/* Says only the first of that, to a job that is rank 1. */
void fixture_propose(struct fixture *fixture, enum transport_id transport);

/* Offers the regions, and takes a key to one of the other rank's. */
void fixture_open_regions(struct fixture *fixture);

/* The other rank dies. Every request that names it must end, and the job must leave cleanly. */
void fixture_close(struct fixture *fixture);

struct frame get_frame(struct reader *input);

/* On the link. What finds no room is dropped. The payload is zeros if it is NULL. */
void fixture_send(struct fixture *fixture, struct frame frame, const void *payload, size_t size);
void fixture_discard_output(struct fixture *fixture);

void fixture_poll(struct fixture *fixture);

/* Has the job make the call that the input picks, and then poll. */
void fixture_call(struct fixture *fixture, struct reader *input);

#endif
