/* The ranks of a test. */
#include "bench/coordinator/coordinator.h"

#include "bench/coordinator/ports.h"
#include "common/terminal.h"
#include "common/units.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { TAG_CONTROL = 1 };

/* Seconds from a signal to giving up a wait. Ctrl-C reaches all ranks at once: the others hold on
 * for longer, so that rank 0 can end the test in good order. */
#define LEADER_PATIENCE 0.5
#define FOLLOWER_PATIENCE 1.2

void coordinator_open(struct coordinator *coordinator, wu_job *job, double limit)
{
    *coordinator = (struct coordinator){
        .job = job, .rank = wu_rank(job), .size = wu_size(job), .limit = limit};
    coordinator->counters = ports_read_counters();
    if (coordinator->rank == 0)
        coordinator->members = allocate((size_t)coordinator->size, sizeof *coordinator->members);
    for (int rank = 0; coordinator->members && rank < coordinator->size; rank++)
        coordinator->members[rank].node = rank;
}

void coordinator_close(struct coordinator *coordinator)
{
    for (int rank = 0; coordinator->members && rank < coordinator->size; rank++)
        free(coordinator->members[rank].why);
    free(coordinator->members);
    json_decref(coordinator->farewell);
    json_decref(coordinator->counters);
    wu_leave(coordinator->job);
    *coordinator = (struct coordinator){0};
}

bool coordinator_must_stop(struct coordinator *coordinator)
{
    if (!interrupt_signal())
        return false;
    if (coordinator->give_up_at == 0)
        coordinator->give_up_at =
            now() + (coordinator->rank == 0 ? LEADER_PATIENCE : FOLLOWER_PATIENCE);
    return now() > coordinator->give_up_at;
}

/* 0 while a wait may go on. */
static int time_is_up(struct coordinator *coordinator, double deadline)
{
    if (coordinator_must_stop(coordinator))
        return -EINTR;
    return now() > deadline ? -ETIMEDOUT : 0;
}

int coordinator_wait_long(struct coordinator *coordinator, wu_request **request, wu_status *status,
                          double seconds)
{
    double deadline = now() + seconds;
    int rc;

    while ((rc = time_is_up(coordinator, deadline)) == 0)
        if ((rc = wu_wait(request, status, COORDINATOR_SLICE_MS)) != -ETIMEDOUT)
            break;
    return rc;
}

void coordinator_abandon(struct coordinator *coordinator, int rank, wu_request **requests,
                         size_t count)
{
    wu_disconnect(coordinator->job, rank);
    for (size_t i = 0; i < count; i++) {
        if (requests[i]) /* a receive from any rank would go on to wait for another */
            wu_cancel(requests[i]);
        wu_wait(&requests[i], NULL, WU_FOREVER);
    }
}

/* Waits for a transfer whose buffer is about to be freed. */
static int complete(struct coordinator *coordinator, int rank, wu_request **request, double seconds)
{
    int rc = coordinator_wait(coordinator, request, NULL, seconds);

    if (*request)
        coordinator_abandon(coordinator, rank, request, 1);
    return rc;
}

static int send_object(struct coordinator *coordinator, int rank, json_t *object, double seconds)
{
    char *text = json_dumps(object, JSON_COMPACT);
    wu_request *request = NULL;
    int rc = text ? wu_isend(coordinator->job, rank, TAG_CONTROL, text, strlen(text), &request)
                  : -ENOMEM;

    if (rc == 0)
        rc = complete(coordinator, rank, &request, seconds);
    free(text);
    json_decref(object);
    return rc;
}

static int receive_object(struct coordinator *coordinator, int rank, double deadline,
                          json_t **object)
{
    wu_request *request = NULL;
    wu_status status;
    int rc;

    *object = NULL;
    while ((rc = wu_probe(coordinator->job, rank, TAG_CONTROL, &status, COORDINATOR_SLICE_MS)) ==
           -ETIMEDOUT)
        if ((rc = time_is_up(coordinator, deadline)) < 0)
            break;
    if (rc < 0)
        return rc;
    char *text = allocate(status.size, 1);
    if ((rc = wu_irecv(coordinator->job, rank, TAG_CONTROL, text, status.size, &request)) == 0)
        rc = complete(coordinator, rank, &request, coordinator->limit);
    if (rc == 0)
        *object = json_loadb(text, status.size, 0, NULL);
    free(text);
    return rc == 0 && !*object ? -EBADMSG : rc;
}

static bool is_in_state(struct coordinator *coordinator, int rank, const char *wanted)
{
    const char *state = wu_peer_info(coordinator->job, rank, "state");

    return state && strcmp(state, wanted) == 0;
}

static void mark(struct coordinator *coordinator, int rank, enum presence presence, const char *why)
{
    struct member *member = &coordinator->members[rank];

    if (member->presence != RANK_PRESENT)
        return;
    member->presence = presence;
    member->why = new_text("%s", why);
    /* Leaving would otherwise wait for what was sent to it. */
    if (presence != RANK_ABSENT)
        wu_disconnect(coordinator->job, rank);
}

static void cut_off(struct coordinator *coordinator, int rank)
{
    mark(coordinator, rank, RANK_CUT_OFF, "");
}

void coordinator_lose(struct coordinator *coordinator, int rank, int error)
{
    /* A rank that had the same signal as we did is not at fault, even if its goodbye is lost. */
    if (error == -EINTR || (interrupt_signal() && error == -ECONNRESET))
        cut_off(coordinator, rank);
    else if (error == -ETIMEDOUT)
        mark(coordinator, rank, RANK_DIED,
             "it stopped answering, so it is stopped, stuck or cut off");
    else if (error == -EBADMSG)
        mark(coordinator, rank, RANK_DIED, "its replies to rank 0 arrive damaged");
    else
        mark(coordinator, rank, error == -EHOSTUNREACH ? RANK_UNREACHED : RANK_DIED, wu_error());
}

bool coordinator_has_all(const struct coordinator *coordinator)
{
    for (int rank = 1; rank < coordinator->size; rank++)
        if (!coordinator_has(coordinator, rank))
            return false;
    return true;
}

bool coordinator_is_first_on_host(const struct coordinator *coordinator, int rank)
{
    int node = coordinator->members[rank].node;

    for (int other = node; other < rank; other++)
        if (coordinator->members[other].node == node && coordinator_has(coordinator, other))
            return false;
    return coordinator_has(coordinator, rank);
}

void coordinator_connect(struct coordinator *coordinator)
{
    double deadline = now() + coordinator->limit;
    int rc;

    for (int rank = 1; rank < coordinator->size; rank++) {
        if (is_in_state(coordinator, rank, "absent"))
            mark(coordinator, rank, RANK_ABSENT, "");
        else if ((rc = wu_watch(coordinator->job, rank, &coordinator->members[rank].watch)) < 0)
            coordinator_lose(coordinator, rank, rc);
    }
    for (int rank = 1; rank < coordinator->size; rank++) {
        while (coordinator_has(coordinator, rank) &&
               (rc = wu_connect(coordinator->job, rank, COORDINATOR_SLICE_MS)) < 0) {
            progress_show(0, "connecting to rank %d", rank);
            if (rc != -ETIMEDOUT || (rc = time_is_up(coordinator, deadline)) < 0)
                coordinator_lose(coordinator, rank, rc);
        }
    }
}

bool coordinator_order(struct coordinator *coordinator, int rank, json_t *order)
{
    if (!coordinator_has(coordinator, rank)) {
        json_decref(order);
        return false;
    }
    int rc = send_object(coordinator, rank, order, coordinator->limit);
    if (rc < 0)
        coordinator_lose(coordinator, rank, rc);
    return rc == 0;
}

void coordinator_order_all(struct coordinator *coordinator, json_t *order)
{
    for (int rank = 1; rank < coordinator->size; rank++)
        coordinator_order(coordinator, rank, json_incref(order));
    json_decref(order);
}

json_t *coordinator_collect(struct coordinator *coordinator, int rank, double deadline,
                            enum presence silent)
{
    json_t *reply = NULL;
    int rc = coordinator_has(coordinator, rank)
                 ? receive_object(coordinator, rank, deadline, &reply)
                 : 0;

    if (rc < 0 && silent == RANK_CUT_OFF)
        cut_off(coordinator, rank);
    else if (rc < 0)
        coordinator_lose(coordinator, rank, rc);
    return reply;
}

void coordinator_poll_deaths(struct coordinator *coordinator)
{
    for (int rank = 1; rank < coordinator->size; rank++) {
        int rc = coordinator_has(coordinator, rank)
                     ? wu_wait(&coordinator->members[rank].watch, NULL, 0)
                     : 0;
        if (rc < 0 && rc != -ETIMEDOUT)
            coordinator_lose(coordinator, rank, rc);
    }
}

json_t *coordinator_next_order(struct coordinator *coordinator, double deadline)
{
    json_t *order;

    /* That order may follow any test. */
    while (receive_object(coordinator, 0, deadline, &order) == 0 &&
           json_object_get(order, "counters?")) {
        json_decref(order);
        coordinator_reply(coordinator, ports_risen_counters(coordinator->counters));
    }
    if (json_object_get(order, "status")) {
        coordinator->farewell = order;
        return NULL;
    }
    return order;
}

void coordinator_reply(struct coordinator *coordinator, json_t *reply)
{
    /* If this fails, so will the wait for the next order. */
    send_object(coordinator, 0, reply, INFINITY);
}
