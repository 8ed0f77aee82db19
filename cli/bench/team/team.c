/* The ranks of a test. */
#include "bench/team/team.h"

#include "bench/team/ports.h"
#include "output/terminal.h"
#include "units.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { TAG_CONTROL = 1 };

/* Seconds from a signal to giving up a wait. Ctrl-C reaches all ranks at once: the others hold on
 * for longer, so that rank 0 can end the test in good order. */
#define LEADER_PATIENCE 0.5
#define FOLLOWER_PATIENCE 1.2

void team_open(struct team *team, wu_job *job, double limit)
{
    *team = (struct team){.job = job, .rank = wu_rank(job), .size = wu_size(job), .limit = limit};
    team->counters = ports_read_counters();
    if (team->rank == 0)
        team->members = allocate((size_t)team->size, sizeof *team->members);
    for (int rank = 0; team->members && rank < team->size; rank++)
        team->members[rank].node = rank;
}

void team_close(struct team *team)
{
    for (int rank = 0; team->members && rank < team->size; rank++)
        free(team->members[rank].why);
    free(team->members);
    json_decref(team->farewell);
    json_decref(team->counters);
    wu_leave(team->job);
    *team = (struct team){0};
}

bool team_must_stop(struct team *team)
{
    if (!interrupt_signal())
        return false;
    if (team->give_up_at == 0)
        team->give_up_at = now() + (team->rank == 0 ? LEADER_PATIENCE : FOLLOWER_PATIENCE);
    return now() > team->give_up_at;
}

/* 0 while a wait may go on. */
static int time_is_up(struct team *team, double deadline)
{
    if (team_must_stop(team))
        return -EINTR;
    return now() > deadline ? -ETIMEDOUT : 0;
}

int team_wait_long(struct team *team, wu_request **request, wu_status *status, double seconds)
{
    double deadline = now() + seconds;
    int rc;

    while ((rc = time_is_up(team, deadline)) == 0)
        if ((rc = wu_wait(request, status, TEAM_SLICE_MS)) != -ETIMEDOUT)
            break;
    return rc;
}

void team_abandon(struct team *team, int rank, wu_request **requests, size_t count)
{
    wu_disconnect(team->job, rank);
    for (size_t i = 0; i < count; i++) {
        if (requests[i]) /* a receive from any rank would go on to wait for another */
            wu_cancel(requests[i]);
        wu_wait(&requests[i], NULL, WU_FOREVER);
    }
}

/* Waits for a transfer whose buffer is about to be freed. */
static int complete(struct team *team, int rank, wu_request **request, double seconds)
{
    int rc = team_wait(team, request, NULL, seconds);

    if (*request)
        team_abandon(team, rank, request, 1);
    return rc;
}

static int send_object(struct team *team, int rank, json_t *object, double seconds)
{
    char *text = json_dumps(object, JSON_COMPACT);
    wu_request *request = NULL;
    int rc = text ? wu_isend(team->job, rank, TAG_CONTROL, text, strlen(text), &request) : -ENOMEM;

    if (rc == 0)
        rc = complete(team, rank, &request, seconds);
    free(text);
    json_decref(object);
    return rc;
}

static int receive_object(struct team *team, int rank, double deadline, json_t **object)
{
    wu_request *request = NULL;
    wu_status status;
    int rc;

    *object = NULL;
    while ((rc = wu_probe(team->job, rank, TAG_CONTROL, &status, TEAM_SLICE_MS)) == -ETIMEDOUT)
        if ((rc = time_is_up(team, deadline)) < 0)
            break;
    if (rc < 0)
        return rc;
    char *text = allocate(status.size, 1);
    if ((rc = wu_irecv(team->job, rank, TAG_CONTROL, text, status.size, &request)) == 0)
        rc = complete(team, rank, &request, team->limit);
    if (rc == 0)
        *object = json_loadb(text, status.size, 0, NULL);
    free(text);
    return rc == 0 && !*object ? -EBADMSG : rc;
}

static bool is_in_state(struct team *team, int rank, const char *wanted)
{
    const char *state = wu_peer_info(team->job, rank, "state");

    return state && strcmp(state, wanted) == 0;
}

static void mark(struct team *team, int rank, enum presence presence, const char *why)
{
    struct member *member = &team->members[rank];

    if (member->presence != PRESENT)
        return;
    member->presence = presence;
    member->why = new_text("%s", why);
    /* Leaving would otherwise wait for what was sent to it. */
    if (presence != ABSENT)
        wu_disconnect(team->job, rank);
}

static void cut_off(struct team *team, int rank)
{
    mark(team, rank, CUT_OFF, "");
}

void team_lose(struct team *team, int rank, int error)
{
    /* A rank that had the same signal as we did is not at fault, even if its goodbye is lost. */
    if (error == -EINTR || (interrupt_signal() && error == -ECONNRESET))
        cut_off(team, rank);
    else if (error == -ETIMEDOUT)
        mark(team, rank, DIED, "it stopped answering, so it is stopped, stuck or cut off");
    else if (error == -EBADMSG)
        mark(team, rank, DIED, "its replies to rank 0 arrive damaged");
    else
        mark(team, rank, error == -EHOSTUNREACH ? UNREACHED : DIED, wu_error());
}

bool team_has_all(const struct team *team)
{
    for (int rank = 1; rank < team->size; rank++)
        if (!team_has(team, rank))
            return false;
    return true;
}

bool team_speaks_for_host(const struct team *team, int rank)
{
    int node = team->members[rank].node;

    for (int other = node; other < rank; other++)
        if (team->members[other].node == node && team_has(team, other))
            return false;
    return team_has(team, rank);
}

void team_gather(struct team *team)
{
    double deadline = now() + team->limit;
    int rc;

    for (int rank = 1; rank < team->size; rank++) {
        if (is_in_state(team, rank, "absent"))
            mark(team, rank, ABSENT, "");
        else if ((rc = wu_watch(team->job, rank, &team->members[rank].watch)) < 0)
            team_lose(team, rank, rc);
    }
    for (int rank = 1; rank < team->size; rank++) {
        while (team_has(team, rank) && (rc = wu_connect(team->job, rank, TEAM_SLICE_MS)) < 0) {
            progress_show(0, "connecting to rank %d", rank);
            if (rc != -ETIMEDOUT || (rc = time_is_up(team, deadline)) < 0)
                team_lose(team, rank, rc);
        }
    }
}

bool team_order(struct team *team, int rank, json_t *order)
{
    if (!team_has(team, rank)) {
        json_decref(order);
        return false;
    }
    int rc = send_object(team, rank, order, team->limit);
    if (rc < 0)
        team_lose(team, rank, rc);
    return rc == 0;
}

void team_order_all(struct team *team, json_t *order)
{
    for (int rank = 1; rank < team->size; rank++)
        team_order(team, rank, json_incref(order));
    json_decref(order);
}

json_t *team_collect(struct team *team, int rank, double deadline, enum presence silent)
{
    json_t *reply = NULL;
    int rc = team_has(team, rank) ? receive_object(team, rank, deadline, &reply) : 0;

    if (rc < 0 && silent == CUT_OFF)
        cut_off(team, rank);
    else if (rc < 0)
        team_lose(team, rank, rc);
    return reply;
}

void team_count_heads(struct team *team)
{
    for (int rank = 1; rank < team->size; rank++) {
        int rc = team_has(team, rank) ? wu_wait(&team->members[rank].watch, NULL, 0) : 0;
        if (rc < 0 && rc != -ETIMEDOUT)
            team_lose(team, rank, rc);
    }
}

json_t *team_next_order(struct team *team, double deadline)
{
    json_t *order;

    /* That order may follow any test. */
    while (receive_object(team, 0, deadline, &order) == 0 && json_object_get(order, "counters?")) {
        json_decref(order);
        team_reply(team, ports_risen_counters(team->counters));
    }
    if (json_object_get(order, "status")) {
        team->farewell = order;
        return NULL;
    }
    return order;
}

void team_reply(struct team *team, json_t *reply)
{
    /* If this fails, so will the wait for the next order. */
    send_object(team, 0, reply, INFINITY);
}
