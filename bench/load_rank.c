/* The latency between ranks 0 and 1 under each kind of load, and without it just before. The other
 * ranks are idle peers. Prints one key=value line for each load. usage: load_rank BYTES */
#define _GNU_SOURCE
#include <sched.h>
#include <wireup/wireup.h>

#include "yardstick.h"

enum { BACKLOG = 10000, TRIPS = 1000 };
enum { PING, WORD, FIRST_OTHER_TAG };
#define MIN_SECONDS 0.05

static wu_job *job;
static int me, other;
static size_t size;
static uint64_t message[128];
static uint64_t words[BACKLOG];
static wu_request *requests[BACKLOG];

static void must(int rc)
{
    if (rc < 0) {
        fprintf(stderr, "%s\n", wu_error());
        exit(1);
    }
}

static void bind_to_nth_cpu(int n)
{
    cpu_set_t allowed, one;
    int cpu = 0;

    sched_getaffinity(0, sizeof allowed, &allowed);
    while (cpu < CPU_SETSIZE && (!CPU_ISSET(cpu, &allowed) || n--))
        cpu++;
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    if (sched_setaffinity(0, sizeof one, &one) < 0)
        die("cannot bind to a CPU of its own");
}

/* Returns the word that rank 0 gave. */
static uint64_t trip(int from, uint64_t word)
{
    message[0] = word;
    if (me == 0)
        must(wu_send(job, other, PING, message, size));
    must(wu_recv(job, from, PING, message, size, NULL));
    if (me == 1)
        must(wu_send(job, other, PING, message, size));
    return message[0];
}

static double latency_us(int from)
{
    long trips = 0;

    for (int i = 0; i < TRIPS; i++)
        trip(from, 0);
    double start = now();
    do
        for (int i = 1; i < TRIPS; i++)
            trip(from, 0);
    while (trips += TRIPS, trip(from, now() - start < MIN_SECONDS));
    return (now() - start) / (double)trips / 2 * 1e6;
}

static void start_sends(wu_request **sends)
{
    for (int i = 0; i < BACKLOG; i++)
        must(wu_isend(job, other, FIRST_OTHER_TAG + i, "backlog", 8, &sends[i]));
}

static void start_receives(wu_request **receives)
{
    for (int i = 0; i < BACKLOG; i++)
        must(wu_irecv(job, other, FIRST_OTHER_TAG + i, &words[i], 8, &receives[i]));
}

/* Both ranks hold the first half of 10,000 exchanges while they measure. */
static double with_backlog(void (*before)(wu_request **), void (*after)(wu_request **))
{
    static wu_request *counterparts[BACKLOG];

    before(requests);
    double us = latency_us(other);
    after(counterparts);
    for (int i = 0; i < BACKLOG; i++) {
        must(wu_wait(&requests[i], NULL, WU_FOREVER));
        must(wu_wait(&counterparts[i], NULL, WU_FOREVER));
    }
    return us;
}

static double with_posted(void)
{
    return with_backlog(start_receives, start_sends);
}

static double with_queued(void)
{
    return with_backlog(start_sends, start_receives);
}

static double from_any_rank(void)
{
    return latency_us(WU_ANY_RANK);
}

static double with_idle_peers(void)
{
    for (int rank = 2; rank < wu_size(job); rank++) {
        must(wu_send(job, rank, WORD, NULL, 0));
        must(wu_recv(job, rank, WORD, NULL, 0, NULL));
    }
    latency_us(other); /* while they fall asleep */
    return latency_us(other);
}

static void compare(const char *name, double (*loaded)(void))
{
    double plain = latency_us(other), us = loaded();

    if (me == 0)
        printf("load=%s plain_us=%.4f us=%.4f\n", name, plain, us);
}

static void be_idle(void)
{
    for (int i = 0; i < 2; i++) {
        wu_status status;
        must(wu_recv(job, WU_ANY_RANK, WORD, NULL, 0, &status));
        must(wu_send(job, status.rank, WORD, NULL, 0));
    }
    must(wu_recv(job, 0, WORD, NULL, 0, NULL));
}

int main(int argc, char **argv)
{
    if (argc != 2 || (size = strtoul(argv[1], NULL, 10)) < 1 || size > sizeof message) {
        fprintf(stderr, "usage: load_rank BYTES, from 1 to %zu\n", sizeof message);
        return 2;
    }
    must(wu_join(NULL, &job));
    me = wu_rank(job);
    other = 1 - me;
    if (me < 2) {
        bind_to_nth_cpu(me);
        latency_us(other); /* while the others start */
        compare("posted", with_posted);
        compare("queued", with_queued);
        compare("any_rank", from_any_rank);
        compare("idle_peers", with_idle_peers);
    } else {
        be_idle();
    }
    for (int rank = 2; me == 0 && rank < wu_size(job); rank++)
        must(wu_send(job, rank, WORD, NULL, 0));
    must(wu_leave(job));
    return 0;
}
