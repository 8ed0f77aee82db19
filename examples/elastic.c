/* A team computes one sum after another, until it is stopped. Its ranks may be killed and replaced.
 * Start a few as a job. To add one, start it alone with an address that the team has printed. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <wireup/wireup.h>

enum { TEAM_MAX = 64, TERMS = 1000, PATIENCE_MS = 10000 };

static wu_job *job, *team;
static int members[TEAM_MAX]; /* each rank of the team, by its number in `job` */

/* What the team's rank 0 tells the others before each step. */
static struct {
    int64_t step;
    char newcomer[1024]; /* an address, or empty */
} plan;

static void check(int rc)
{
    if (rc >= 0)
        return;
    fprintf(stderr, "%s\n", wu_error());
    exit(1);
}

/* Gives the rank in the request's status, or an error. */
static int finish(wu_request *request)
{
    wu_status status;

    if (wu_wait(&request, &status, PATIENCE_MS) < 0 && request) {
        wu_abort(request);
        wu_wait(&request, &status, WU_FOREVER);
    }
    return status.error ? status.error : status.rank;
}

static void drop_the_dead(void)
{
    wu_job *survivors;

    check(wu_shrink(team, &survivors));
    for (int rank = 0; rank < wu_size(survivors); rank++)
        members[rank] = members[wu_parent_rank(survivors, rank)];
    wu_leave(team);
    team = survivors;
}

/* A death can make wu_subset fail at only some ranks. wu_shrink tells all whether it did. */
static void grow(int size)
{
    wu_job *listed, *agreed = NULL;

    if (wu_subset(job, members, size, &listed) == 0 && wu_shrink(listed, &agreed) == 0 &&
        wu_size(agreed) == size) {
        wu_job *old = team;
        team = agreed;
        agreed = old;
    }
    wu_leave(agreed);
    wu_leave(listed);
}

/* Each rank attaches to the newcomer, and tells it its place. */
static int admit(void)
{
    int size = wu_size(team), place[] = {wu_rank(team), size}, lowest;
    wu_request *request;

    check(wu_attach(job, plan.newcomer, &request));
    members[size] = finish(request);
    if (members[size] >= 0)
        wu_send(job, members[size], 0, place, sizeof place);
    int rc = wu_allreduce(team, &members[size], &lowest, 1, WU_INT32, WU_MIN);
    if (rc == 0 && lowest >= 0)
        grow(size + 1);
    if (wu_size(team) == size && members[size] >= 0)
        wu_forget(job, members[size]);
    return rc;
}

static void ask_to_join(const char *address, const char *own_address)
{
    int place[] = {0, 1};
    wu_request *request;

    check(wu_attach(job, address, &request));
    int door = finish(request);
    check(door);
    check(wu_send(job, door, 0, own_address, strlen(own_address) + 1));
    wu_forget(job, door);
    for (int heard = 0; heard < place[1]; heard++) {
        check(wu_accept(job, &request));
        int member = finish(request);
        check(member);
        check(wu_recv(job, member, 0, place, sizeof place, NULL));
        members[place[0]] = member;
    }
    members[place[1]] = wu_rank(job);
    grow(place[1] + 1);
}

static void look_for_newcomer(void)
{
    static wu_request *accept;
    wu_request *request;
    wu_status status;

    memset(plan.newcomer, 0, sizeof plan.newcomer);
    if (!accept)
        check(wu_accept(job, &accept));
    if (wu_size(team) == TEAM_MAX || wu_wait(&accept, &status, 0) < 0)
        return;
    check(wu_irecv(job, status.rank, 0, plan.newcomer, sizeof plan.newcomer - 1, &request));
    finish(request);
    wu_forget(job, status.rank);
}

/* The ranks share the terms of step * (1 + 2 + ... + TERMS). */
static int compute(int64_t *sum)
{
    int64_t own = 0;

    for (int term = 1 + wu_rank(team); term <= TERMS; term += wu_size(team))
        own += plan.step * term;
    return wu_allreduce(team, &own, sum, 1, WU_INT64, WU_SUM);
}

int main(int argc, char **argv)
{
    char address[sizeof plan.newcomer];

    check(wu_join(NULL, &job));
    check(wu_listen(job, NULL));
    check((int)wu_address(job, address, sizeof address));
    for (int rank = 0; rank < TEAM_MAX; rank++)
        members[rank] = rank;
    if (argc > 1)
        ask_to_join(argv[1], address);
    else if (wu_size(job) <= TEAM_MAX)
        grow(wu_size(job));
    for (int64_t sum; team; usleep(10000)) {
        if (wu_rank(team) == 0)
            look_for_newcomer();
        plan.step++;
        if (wu_broadcast(team, 0, &plan, sizeof plan) < 0 || (*plan.newcomer && admit() < 0) ||
            compute(&sum) < 0)
            drop_the_dead();
        else if (wu_rank(team) == 0)
            printf("step %lld: %d ranks, sum %lld, at %s\n", (long long)plan.step, wu_size(team),
                   (long long)sum, address);
        fflush(stdout);
    }
    fprintf(stderr, "this process could not become a member of the team\n");
    return 1;
}
