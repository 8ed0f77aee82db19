/* What the parts of `check` share: the exchange of one pair, and the table of its outcomes. */
#ifndef WIREUP_CLI_CHECK_CHECK_H
#define WIREUP_CLI_CHECK_CHECK_H

#include "team/team.h"

/* The first size, which also opens the path. */
enum { SMALL_SIZE = 8 };

enum outcome { UNTESTED, PASSED, UNREACHABLE, STALLED, CORRUPT };

/* One message each way between this rank and a partner. */
struct exchange {
    int partner;
    char *out, *in; /* kept from one exchange to the next: fresh pages cost more than the copy */
    size_t capacity;
    wu_request *requests[2];
};

/* Returns a reply: the "outcome" of what came in, with a "detail" if that is bad, and the
 * "transport", "method" and "reason" of what went out. Or just an "error" of this rank's own. */
json_t *exchange_run(struct exchange *exchange, struct team *team, int partner, size_t size,
                     double seconds);

/* Whether a message is still on its way, and so blocks the path. */
bool exchange_is_stuck(const struct exchange *exchange);

/* Gives up a path that is stuck. Call it only once the partner has had its time too: it would
 * otherwise see a broken path where it should see a stalled one. */
void exchange_end(struct exchange *exchange, struct team *team);

/* Ends it, and frees the buffers. */
void exchange_free(struct exchange *exchange, struct team *team);

/* One direction of a pair. */
struct path {
    enum outcome outcome;
    int sizes_passed;
    const char *transport, *method, *reason;
    const char *detail; /* what went wrong */
};

struct paths {
    struct team *team;
    struct path *all;
    json_t *texts; /* its keys hold each text once */
};

static inline struct path *path_at(const struct paths *paths, int from, int to)
{
    return &paths->all[(size_t)from * (size_t)paths->team->size + (size_t)to];
}

/* Adds the results, and findings that blame as few ranks as explain them. A path is good once
 * it has passed all `sizes`. */
void verdict_report(const struct paths *paths, int sizes, struct report *report);

#endif
