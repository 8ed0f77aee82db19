/* One verified message each way between two ranks, within a time limit. */
#include "check/check.h"

#include "team/pattern.h"
#include "units.h"

#include <stdlib.h>

enum { IN, OUT };

static uint64_t seed_of(int from, int to, size_t size)
{
    return ((uint64_t)from << 40 | (uint64_t)to << 20) + size;
}

static json_t *failure(enum outcome outcome, char *detail)
{
    json_t *reply = json_pack("{si so}", "outcome", outcome, "detail", report_string(detail));

    free(detail);
    return reply;
}

static json_t *judge(struct exchange *exchange, struct team *team, size_t size, double seconds)
{
    enum outcome lost = size == SMALL_SIZE ? UNREACHABLE : STALLED;
    wu_status status = {0};
    int rc = team_wait(team, &exchange->requests[IN], &status, seconds);

    if (rc == -EINTR)
        return json_pack("{si}", "outcome", UNTESTED);
    if (rc == -ETIMEDOUT)
        return failure(lost, new_text("a message of %s did not arrive in %s", show_size(size).text,
                                      show_seconds(seconds).text));
    if (rc < 0 && rc != -EMSGSIZE)
        return failure(lost,
                       new_text("a message of %s failed: %s", show_size(size).text, wu_error()));
    if (status.size != size)
        return failure(CORRUPT,
                       new_text("a message of %zu bytes arrived with %zu", size, status.size));

    size_t good = pattern_check(exchange->in, size, seed_of(exchange->partner, team->rank, size));
    if (good < size)
        return failure(CORRUPT, new_text("a message of %s arrived with byte %zu wrong",
                                         show_size(size).text, good));
    return json_pack("{si}", "outcome", PASSED);
}

static bool make_room(struct exchange *exchange, size_t size)
{
    if (size < exchange->capacity)
        return true;
    free(exchange->out);
    free(exchange->in);
    exchange->out = malloc(size + 1);
    exchange->in = malloc(size + 1);
    exchange->capacity = exchange->out && exchange->in ? size + 1 : 0;
    return exchange->capacity;
}

json_t *exchange_run(struct exchange *exchange, struct team *team, int partner, size_t size,
                     double seconds)
{
    static const char *const facts[] = {"transport", "method", "reason", NULL};
    wu_request **requests = exchange->requests;
    double deadline = now() + seconds;

    exchange->partner = partner;
    if (!make_room(exchange, size))
        return json_pack("{so}", "error",
                         json_sprintf("no memory for two messages of %s", show_size(size).text));
    pattern_fill(exchange->out, size, seed_of(team->rank, partner, size));
    pattern_spoil(exchange->in, size, seed_of(partner, team->rank, size));

    int rc = wu_irecv(team->job, partner, TEAM_FIRST_TAG, exchange->in, size, &requests[IN]);
    json_t *reply = rc < 0 ? failure(UNREACHABLE, new_text("%s", wu_error())) : NULL;
    /* If the send fails, it is the partner that finds its message missing. */
    wu_isend(team->job, partner, TEAM_FIRST_TAG, exchange->out, size, &requests[OUT]);
    if (!reply)
        reply = judge(exchange, team, size, seconds);
    team_wait(team, &requests[OUT], NULL, deadline - now());
    for (const char *const *fact = facts; *fact; fact++)
        json_object_set_new(reply, *fact, report_string(wu_peer_info(team->job, partner, *fact)));
    return reply;
}

bool exchange_is_stuck(const struct exchange *exchange)
{
    return exchange->requests[IN] || exchange->requests[OUT];
}

void exchange_end(struct exchange *exchange, struct team *team)
{
    if (exchange_is_stuck(exchange))
        team_abandon(team, exchange->partner, exchange->requests, 2);
}

void exchange_free(struct exchange *exchange, struct team *team)
{
    exchange_end(exchange, team);
    free(exchange->out);
    free(exchange->in);
}
