/* A real job of two ranks, in which the input plays the other one. */
#ifndef WIREUP_TESTS_FUZZ_STAGE_H
#define WIREUP_TESTS_FUZZ_STAGE_H

#include "api/job.h"
#include "fuzz.h"

enum { STAGE_CALLS = 8, STAGE_REGIONS = 3 };

struct stage {
    wu_job *job;
    struct peer *other;
    int link; /* the other rank's end */

    struct started {
        wu_request *request;
        uint8_t *buffer; /* freed as the request ends, so that ASan sees a later use */
        bool from_any;
    } calls[STAGE_CALLS];
    wu_region *regions[STAGE_REGIONS]; /* writable, read-only and allocated; with secrets of 0 */
    uint8_t *writable, *read_only;
    wu_remote *remote;
};

/* Joins as rank 0 or 1, with a link to the other rank on which nothing has been agreed. */
void stage_open(struct stage *stage, int rank, const char *transports, const char *setting);

/* Says what a rank says to agree on the transport. With shm, the job must be rank 0. */
void stage_connect(struct stage *stage, enum transport_id transport);

/* Offers the regions, and takes a key to one of the other rank's. */
void stage_open_regions(struct stage *stage);

/* The other rank dies. Every request that names it must end, and the job must leave cleanly. */
void stage_close(struct stage *stage);

struct frame get_frame(struct reader *input);

/* On the link. What finds no room is dropped. The payload is zeros if it is NULL. */
void stage_say(struct stage *stage, struct frame frame, const void *payload, size_t size);
void stage_discard_output(struct stage *stage);

void stage_poll(struct stage *stage);

/* Has the job make the call that the input picks, and then poll. */
void stage_call(struct stage *stage, struct reader *input);

#endif
