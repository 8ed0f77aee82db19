/* Limits how much one pass of the worker copies, so that a small message never waits out a large
 * one. Whoever copies asks for an allowance first. Work that gets none waits here, and takes turns
 * in later passes. */
#ifndef WIREUP_PROTO_COPIER_H
#define WIREUP_PROTO_COPIER_H

#include "progress/worker.h"

/* Work that waits for an allowance. Its owner embeds it. */
struct copy_job {
    void (*resume)(struct copy_job *job); /* NULL unless it is waiting */
    struct list link;
};

struct copier {
    struct poll_source hook; /* in the worker while jobs wait */
    struct worker *worker;
    struct list jobs;
    size_t copied; /* of the current allowance */
    unsigned pass;
};

void copier_init(struct copier *copier, struct worker *worker);

/* How many of these bytes may be copied now: 0, or up to COPY_PER_PASS. */
size_t copier_allows(struct copier *copier, size_t size);

static inline void copier_count(struct copier *copier, size_t size)
{
    copier->copied += size;
}

/* A public call that starts a transfer has an allowance of its own, as a pass has. */
void copier_begin_call(struct copier *copier);

/* Has `resume` run once, in this pass or a later one. Harmless if the job is waiting already. */
void copier_wait(struct copier *copier, struct copy_job *job, void (*resume)(struct copy_job *));

static inline void copy_job_cancel(struct copy_job *job)
{
    if (UNLIKELY(job->resume))
        list_remove(&job->link);
    job->resume = NULL;
}

#endif
