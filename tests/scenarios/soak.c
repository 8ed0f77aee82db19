/* A service that runs for long: one job stays, and the same processes join and leave many more. */
#include <sys/prctl.h>

#include "support/case.h"
#include "support/heap.h"

enum { SAMPLES = 20, MESSAGES = 8, REGION_SIZE = 100000, KEY_MAX = 256 };
enum { DATA_TAG, KEY_TAG, READY_TAG };

static uint64_t dice = 1; /* the same on every rank */
static uint64_t bytes_checked;

static size_t some_size(void)
{
    return next_random(&dice) % (2U << next_random(&dice) % 18);
}

static void swap_messages(int rank, size_t size)
{
    swap_payloads(rank, DATA_TAG, size);
    bytes_checked += size;
}

static void put_and_get(int rank, bool allocated)
{
    const unsigned access = WU_REMOTE_READ | WU_REMOTE_WRITE;
    char *memory = buffer_new(REGION_SIZE), *data = payload_new(REGION_SIZE, (uint64_t)me);
    char mine[KEY_MAX], theirs[KEY_MAX];
    wu_request *request;
    wu_region *region;
    wu_remote *remote;
    wu_status status;
    OK(allocated ? wu_region_alloc(job, REGION_SIZE, access, &region)
                 : wu_region_register(job, memory, REGION_SIZE, access, &region));
    OK(wu_send(job, rank, KEY_TAG, mine, (size_t)wu_region_key(region, mine, sizeof mine)));
    OK(wu_recv(job, rank, KEY_TAG, theirs, sizeof theirs, &status));
    OK(wu_remote_open(job, theirs, status.size, &remote));
    OK(outcome(wu_put(remote, 0, data, REGION_SIZE, &request), &request));
    memset(data, BLANK, REGION_SIZE);
    OK(outcome(wu_get(remote, 0, data, REGION_SIZE, &request), &request));
    payload_check(data, REGION_SIZE, (uint64_t)me);
    OK(outcome(wu_notify(remote, READY_TAG, NULL, 0, &request), &request));
    OK(wu_recv(job, rank, READY_TAG, NULL, 0, NULL));
    payload_check(wu_region_memory(region), REGION_SIZE, (uint64_t)rank);
    wu_remote_close(remote);
    OK(wu_region_close(region));
    buffer_free(memory, REGION_SIZE);
    buffer_free(data, REGION_SIZE);
    bytes_checked += 2 * (uint64_t)REGION_SIZE;
}

static void act_together(long round)
{
    size_t size = some_size();
    int root = (int)(round % ranks);
    char *data = me == root ? payload_new(size, (uint64_t)round) : buffer_new(size);
    OK(wu_broadcast(job, root, data, size));
    payload_check(data, size, (uint64_t)round);
    buffer_free(data, size);

    long seen;
    OK(wu_publish(job, WU_SCOPE_ALL, "round", &round, sizeof round));
    OK(wu_fence(job));
    EQUAL(wu_lookup(job, root, "round", &seen, sizeof seen), sizeof seen);
    EQUAL(seen, round);
}

/* The number of ranks is a power of two, so each has one partner. */
static void use_job(long round)
{
    int partner = me ^ (int)(1 + round % (ranks - 1));
    for (int i = 0; i < MESSAGES; i++)
        swap_messages(partner, some_size());
    put_and_get(partner, round / 2 % 2);
    act_together(round);
    OK(wu_barrier(job));
}

static int gather_through(void *resident, const void *mine, size_t size, void *all)
{
    return wu_allgather(resident, mine, size, all);
}

/* Leaves behind a receive, a region and an unreceived message for wu_leave to clear away. */
static void leave_untidily(void)
{
    wu_request *request;
    wu_region *region;
    OK(wu_irecv(job, WU_ANY_RANK, READY_TAG, NULL, 0, &request));
    OK(wu_region_alloc(job, REGION_SIZE, WU_REMOTE_READ, &region));
    send_payload((me + 1) % ranks, DATA_TAG, SMALL);
    OK(wu_barrier(job));
    leave();
}

static void visit_another_job(long round)
{
    wu_job *resident = job;
    OK(round % 2 ? wu_join_with(NULL, me, ranks, gather_through, resident, &job)
                 : wu_join(NULL, &job));
    use_job(round);
    leave_untidily();
    job = resident;
}

/* A TCP link keeps the last messages until they are acknowledged, which takes one of its periodic
 * checks at each end. They would make the heap depend on the moment of the sample. */
static void await_acknowledgements(void)
{
    enum { CHECK_MS = 160 };
    serve_for(CHECK_MS);
    OK(wu_barrier(job));
    serve_for(CHECK_MS);
}

static void print_sample(long rounds)
{
    await_acknowledgements();
    printf("sample rounds=%ld heap=%ld resident=%ld mapped=%ld segments=%d descriptors=%d"
           " checked=%llu cpu_ms=%.0f\n",
           rounds, heap_in_use(), self_status("RssAnon") * 1024, self_status("VmSize") * 1024,
           each_segment(NULL), count_descriptors(is_open), (unsigned long long)bytes_checked,
           cpu_time() * 1e3);
}

/* The arguments are the number of rounds, and the seconds to spread them over. */
CASE(soak, .start = CONNECTED)
{
    long rounds = number_argument(0);
    double start = now(), period = (double)number_argument(1) / (double)rounds;
    OK(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0)); /* huge pages would round the figures up */
    for (long round = 1; round <= rounds; round++) {
        check_context("round %ld", round);
        alarm(600);
        visit_another_job(round);
        use_job(round);
        if (round % (rounds / SAMPLES) == 0)
            print_sample(round);
        for (double left; (left = start + period * (double)round - now()) > 0;)
            OK(wu_poll(job, NULL, 0, 1 + (int)(left * 1e3)));
    }
}
