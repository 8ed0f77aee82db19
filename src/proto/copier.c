/* Hands out each pass's allowance for copying, and resumes the work that waits for one. */
#include "proto/copier.h"

#include "transport/thresholds.h"

/* The jobs that wait have an allowance of their own, so that new work cannot starve them. */
static bool resume_jobs(struct poll_source *hook)
{
    struct copier *copier = container_of(hook, struct copier, hook);

    copier->pass = worker_pass_number(copier->worker);
    copier->copied = 0;
    while (!list_empty(&copier->jobs) && copier->copied < COPY_PER_PASS) {
        struct copy_job *job = container_of(list_pop(&copier->jobs), struct copy_job, link);
        void (*resume)(struct copy_job *) = job->resume;
        job->resume = NULL;
        resume(job);
    }
    if (list_empty(&copier->jobs))
        worker_remove_hook(hook);
    /* A message from a peer that has been idle shows only in the poller. */
    if (copier->copied >= COPY_PER_PASS)
        worker_poll_soon(copier->worker);
    return true;
}

static bool has_no_jobs(struct poll_source *hook)
{
    return list_empty(&container_of(hook, struct copier, hook)->jobs);
}

static const struct poll_source_ops copier_ops = {.poll = resume_jobs, .arm = has_no_jobs};

void copier_init(struct copier *copier, struct worker *worker)
{
    *copier = (struct copier){.worker = worker};
    list_init(&copier->jobs);
    source_init(&copier->hook, &copier_ops);
}

size_t copier_allows(struct copier *copier, size_t size)
{
    if (copier->pass != worker_pass_number(copier->worker))
        copier->copied = 0;
    copier->pass = worker_pass_number(copier->worker);
    return copier->copied < COPY_PER_PASS ? min_size(size, COPY_PER_PASS) : 0;
}

void copier_begin_call(struct copier *copier)
{
    if (!worker_in_callback(copier->worker))
        copier->copied = 0;
}

void copier_wait(struct copier *copier, struct copy_job *job, void (*resume)(struct copy_job *))
{
    if (job->resume)
        return;
    job->resume = resume;
    list_append(&copier->jobs, &job->link);
    if (!source_is_active(&copier->hook))
        worker_add_hook(copier->worker, &copier->hook, &copier_ops);
}
