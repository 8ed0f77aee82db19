/* A job as the parent of sub-jobs: the context in which its ranks agree on their members.
 * Ranks here are the parent's own. */
#ifndef WIREUP_SUBJOB_PARENT_H
#define WIREUP_SUBJOB_PARENT_H

#include "coll/collective.h"
#include "proto/context.h"
#include "subjob/agreement.h"

/* Makes the sub-job at this process. Each protocol has all members do that before any returns. */
struct subjob_maker {
    /* Discards any that it made before under another name. */
    int (*make)(struct subjob_maker *maker, uint64_t name, const int *ranks, int count);
};

/* wu_subset's messages have this tag. Those of the n-th wu_shrink have the tag n. */
enum { SUBSET_TAG = 0 };
enum { SUBSET_NOTE_SIZE = 33 };

struct parent {
    struct match_context context;
    uint64_t name; /* the same at all its ranks, and 0 for a joined job */
    int rank, size;
    bool is_busy;    /* inside a call that makes a sub-job */
    uint64_t splits; /* counts the calls of wu_split */

    struct {                       /* subset.c */
        struct subset_call *calls; /* by rank: the call that each has said it is in */
        int capacity;
        struct wu_request *receive;
        uint8_t received[SUBSET_NOTE_SIZE];
        struct list sends;
    } subset;

    struct {                /* shrink.c */
        int64_t finished;   /* how many calls; INT64_MAX once one has failed for good */
        int64_t *of_others; /* the same by rank, as far as they have said; may be NULL */
        struct agreement agreement;
        uint8_t *memory; /* NULL unless an agreement is under way */
        struct wu_request *request;
    } shrink;
};

int parent_open(struct parent *parent, struct proto *proto, uint64_t name,
                const struct members *members, int rank, int size);

/* Call it after the context has closed, by context_close or proto_close. */
void parent_free(struct parent *parent);

static inline int parent_peer_of(const struct parent *parent, int rank)
{
    return parent->context.members ? parent->context.members->peers[rank] : rank;
}

/* As wu_split. */
int split_run(struct parent *parent, struct collectives *collectives, int color, int order,
              struct subjob_maker *maker, int64_t deadline);

/* As wu_subset. The ranks exist. */
int subset_run(struct parent *parent, const int *ranks, int count, struct subjob_maker *maker,
               int64_t deadline);
void subset_free(struct parent *parent);

/* As wu_shrink. After -ETIMEDOUT, the next call goes on from there, and needs the same `maker`. */
int shrink_run(struct parent *parent, struct subjob_maker *maker, int64_t deadline);
extern const struct context_events shrink_events;

#endif
