/* The public calls that make sub-jobs, and the making and freeing of one at this process. */
#include "api/job.h"

#include <stdlib.h>

struct subjob {
    struct wu_job job;
    struct members members;
    int *parent_ranks;
    uint64_t name;
    struct list in_runtime;
};

static struct subjob *subjob_of(const struct wu_job *job)
{
    return container_of(job, struct subjob, job);
}

/* ---- One sub-job ---- */

/* While a sub-job has an attached peer as a member, that peer's number is not used again. */
static void hold_attached(const struct subjob *subjob, int change)
{
    struct peers *peers = &subjob->job.runtime->peers;

    for (int rank = 0; rank < subjob->job.size; rank++)
        if (subjob->members.peers[rank] >= peers->size)
            peers->all[subjob->members.peers[rank]]->holds += change;
}

/* Its contexts have closed. */
static void subjob_free(struct subjob *subjob)
{
    kvs_close(&subjob->job.kvs);
    parent_free(&subjob->job.parent);
    list_remove(&subjob->in_runtime);
    members_free(&subjob->members);
    free(subjob->parent_ranks);
    free(subjob);
}

/* Accepts NULL. */
static void subjob_close(struct wu_job *job)
{
    if (!job)
        return;
    subjob_close(job->survivors.made);
    if (job->collectives.proto)
        collectives_close(&job->collectives);
    context_close(&job->context);
    context_close(&job->parent.context);
    hold_attached(subjob_of(job), -1);
    worker_flush(&job->runtime->worker);
    subjob_free(subjob_of(job));
}

static int open_contexts(struct subjob *subjob)
{
    struct wu_job *job = &subjob->job;
    struct proto *proto = &job->runtime->proto;
    const struct members *members = &subjob->members;
    uint64_t name = subjob->name;
    int rc;

    job->kvs.collectives = &job->collectives;
    groups_open(&job->groups, &job->collectives);
    if ((rc = context_open(&job->context, proto, context_name(name, "messages", NULL, 0), members,
                           NULL)) < 0 ||
        (rc = parent_open(&job->parent, proto, name, members, job->rank, job->size)) < 0)
        return rc;
    return collectives_open(&job->collectives, proto, members,
                            context_name(name, "collectives", NULL, 0));
}

/* `ranks` are the parent's, and include this process's. */
static int subjob_open(struct wu_job *parent, uint64_t name, const int *ranks, int count,
                       struct wu_job **out)
{
    struct subjob *subjob = calloc(1, sizeof *subjob);

    if (!subjob)
        return fail_memory("a sub-job");
    list_append(&parent->runtime->subjobs, &subjob->in_runtime);
    subjob->parent_ranks = calloc((size_t)count, sizeof *ranks);
    if (members_init(&subjob->members, count) < 0 || !subjob->parent_ranks) {
        subjob_free(subjob);
        return fail_memory("a sub-job");
    }
    for (int rank = 0; rank < count; rank++) {
        subjob->parent_ranks[rank] = ranks[rank];
        subjob->members.peers[rank] = peer_of(parent, ranks[rank]);
    }
    members_sort(&subjob->members);
    subjob->name = name;
    subjob->job.runtime = parent->runtime;
    subjob->job.size = count;
    subjob->job.rank = members_rank_of(&subjob->members, parent->runtime->peers.rank);
    hold_attached(subjob, 1);
    int rc = open_contexts(subjob);
    if (rc < 0)
        subjob_close(&subjob->job);
    else
        *out = &subjob->job;
    return rc;
}

void subjob_leave(struct wu_job *job)
{
    context_tell_connected(&job->context);
    subjob_close(job);
}

void subjobs_visit_collectives(struct runtime *runtime, void (*visit)(struct collectives *))
{
    list_each(node, &runtime->subjobs)
        visit(&container_of(node, struct subjob, in_runtime)->job.collectives);
}

void subjobs_free(struct runtime *runtime)
{
    list_each(node, &runtime->subjobs)
        subjob_free(container_of(node, struct subjob, in_runtime));
}

static int make(struct subjob_maker *maker, uint64_t name, const int *ranks, int count)
{
    struct pending_subjob *pending = container_of(maker, struct pending_subjob, maker);

    if (pending->made && subjob_of(pending->made)->name == name)
        return 0;
    subjob_close(pending->made);
    pending->made = NULL;
    return subjob_open(pending->parent, name, ranks, count, &pending->made);
}

/* ---- The public calls ---- */

static int check_parent(const struct wu_job *job, wu_job **out, const char *name, const char *call)
{
    int rc;

    if (out)
        *out = NULL;
    if ((rc = check_job(job, call)) || (rc = check_given(out, name, call)))
        return rc;
    if (job->parent.is_busy)
        return refuse(EBUSY,
                      "%s: another thread is making a sub-job of this job: make one at a time, in "
                      "the same order at every rank",
                      call);
    return 0;
}

static int hand_over(struct wu_job **made, int rc, wu_job **out)
{
    if (result(rc) < 0)
        subjob_close(*made);
    else
        *out = *made;
    *made = NULL;
    return rc;
}

int wu_split(wu_job *job, int color, int order, wu_job **part)
{
    LOCK_JOB(job);
    struct pending_subjob pending = {{make}, job, NULL};
    int rc = check_parent(job, part, "part", __func__);

    if (rc < 0)
        return rc;
    job->parent.is_busy = true;
    rc = split_run(&job->parent, &job->collectives, color, order, &pending.maker,
                   default_deadline(job));
    job->parent.is_busy = false;
    return hand_over(&pending.made, rc, part);
}

int wu_subset(wu_job *job, const int *ranks, int count, wu_job **subset)
{
    LOCK_JOB(job);
    struct pending_subjob pending = {{make}, job, NULL};
    int rc = check_parent(job, subset, "subset", __func__);

    if (rc < 0)
        return rc;
    if (!ranks || count < 1)
        return refuse(EINVAL,
                      "wu_subset: `ranks` is NULL, or `count` is below 1: list the members");
    for (int i = 0; i < count; i++)
        if ((rc = check_peer(job, ranks[i], 0, __func__)) < 0)
            return rc;
    job->parent.is_busy = true;
    rc = subset_run(&job->parent, ranks, count, &pending.maker, default_deadline(job));
    job->parent.is_busy = false;
    if (rc < 0)
        error_set("wu_subset failed: %s", error_text());
    return hand_over(&pending.made, rc, subset);
}

int wu_shrink(wu_job *job, wu_job **survivors)
{
    LOCK_JOB(job);
    int rc = check_parent(job, survivors, "survivors", __func__);

    if (rc < 0)
        return rc;
    job->survivors.maker.make = make;
    job->survivors.parent = job;
    job->parent.is_busy = true;
    rc = shrink_run(&job->parent, &job->survivors.maker, default_deadline(job));
    job->parent.is_busy = false;
    if (rc < 0)
        error_set("wu_shrink failed: %s", error_text());
    return rc == -ETIMEDOUT ? result(rc) : hand_over(&job->survivors.made, rc, survivors);
}

int wu_parent_rank(const wu_job *part, int rank)
{
    int rc = check_rank(part, rank, 0, __func__);

    if (rc < 0)
        return rc;
    if (!is_subjob(part))
        return refuse(EINVAL, "wu_parent_rank: this job was joined, so it has no parent");
    return subjob_of(part)->parent_ranks[rank];
}
