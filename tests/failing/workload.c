/* A connect and each kind of transfer. Nothing here allocates, so every failure is the library's.
 */
#include "failing/workload.h"

#include "support/case.h"

enum { BIG = 300000, KEY_MAX = 256, OTHER_TAG = 99 }; /* big enough for single copy */

static char outgoing[BIG], incoming[BIG], registered[BIG];
static bool retries;

#define TRY(call)         \
    do {                  \
        int rc_ = (call); \
        if (rc_ < 0)      \
            return rc_;   \
    } while (0)

/* A refusal for a reason of this rank's own must have had no effect. */
#define START(call)                         \
    do {                                    \
        int first = (call);                 \
        if (retries && is_own(first))       \
            CHECK(!is_own(first = (call))); \
        TRY(first);                         \
    } while (0)

static bool is_own(int rc)
{
    return rc < 0 && rc != -ECONNRESET && rc != -EHOSTUNREACH;
}

/* If `late`, the message has to be stored until its receive comes. */
static int swap(size_t size, bool late)
{
    wu_request *send, *receive;
    wu_status status;
    int64_t tag = (int64_t)size + late;
    payload_fill(outgoing, size, seed_of(me, tag));
    if (!late)
        START(wu_irecv(job, 1 - me, tag, incoming, size, &receive));
    START(wu_isend(job, 1 - me, tag, outgoing, size, &send));
    if (late) {
        START(wu_probe(job, 1 - me, tag, &status, WU_FOREVER));
        START(wu_irecv(job, 1 - me, tag, incoming, size, &receive));
    }
    TRY(wu_wait(&receive, &status, WU_FOREVER));
    EQUAL(status.size, size);
    payload_check(incoming, size, seed_of(1 - me, tag));
    return finish(&send);
}

/* Without memory for it, the message is consumed, and so its receive is not repeated. */
static int swap_parts(void)
{
    struct iovec parts[] = {{&me, sizeof me}, {outgoing, BIG}};
    wu_request *send, *receive;
    wu_status status;
    void *data;
    payload_fill(outgoing, BIG, seed_of(me, 1));
    START(wu_isendv(job, 1 - me, OTHER_TAG, parts, 2, &send));
    START(wu_irecv_alloc(job, 1 - me, OTHER_TAG, SIZE_MAX, &data, &receive));
    TRY(wu_wait(&receive, &status, WU_FOREVER));
    EQUAL(status.size, sizeof me + BIG);
    payload_check((char *)data + sizeof me, BIG, seed_of(1 - me, 1));
    free(data);
    return finish(&send);
}

static int open_remote(wu_region *region, wu_remote **remote)
{
    char key[KEY_MAX];
    size_t size = (size_t)wu_region_key(region, key, sizeof key);
    START(wu_publish(job, WU_SCOPE_ALL, "key", key, size));
    TRY(wu_fence(job));
    EQUAL(wu_lookup(job, 1 - me, "key", key, sizeof key), size);
    START(wu_remote_open(job, key, size, remote));
    return 0;
}

static int put_and_get(wu_region *region, wu_remote *remote, size_t size)
{
    wu_request *put, *notify, *get, *notice;
    payload_fill(outgoing, size, seed_of(me, (int64_t)size));
    START(wu_put(remote, 0, outgoing, size, &put));
    START(wu_notify(remote, OTHER_TAG, NULL, 0, &notify));
    START(wu_irecv(job, 1 - me, OTHER_TAG, NULL, 0, &notice));
    TRY(finish(&put));
    TRY(finish(&notify));
    TRY(finish(&notice));
    payload_check(wu_region_memory(region), size, seed_of(1 - me, (int64_t)size));
    START(wu_get(remote, 0, incoming, size, &get));
    TRY(finish(&get));
    payload_check(incoming, size, seed_of(me, (int64_t)size));
    return wu_barrier(job);
}

static int use_region(bool allocated)
{
    const unsigned access = WU_REMOTE_READ | WU_REMOTE_WRITE;
    wu_region *region;
    wu_remote *remote;
    START(allocated ? wu_region_alloc(job, BIG, access, &region)
                    : wu_region_register(job, registered, BIG, access, &region));
    TRY(open_remote(region, &remote));
    TRY(put_and_get(region, remote, 100));
    TRY(put_and_get(region, remote, BIG));
    wu_remote_close(remote);
    return wu_region_close(region);
}

static int broadcast(void)
{
    payload_fill(incoming, BIG, (uint64_t)me);
    TRY(wu_broadcast(job, 0, incoming, BIG));
    payload_check(incoming, BIG, 0);
    return wu_barrier(job);
}

/* One that goes in segments, and one that the check carries. The two inputs cancel out. */
static int reduce(void)
{
    wu_request *request;
    payload_fill(outgoing, BIG, 1);
    memset(incoming, 1, BIG);
    START(wu_iallreduce(job, outgoing, incoming, BIG, WU_UINT8, WU_BIT_XOR, &request));
    TRY(finish(&request));
    TRY(wu_allreduce(job, outgoing, outgoing, 500, WU_UINT8, WU_BIT_XOR));
    check_all_bytes(incoming, BIG, 0);
    check_all_bytes(outgoing, 500, 0);
    return wu_barrier(job);
}

static int talk_to_self(void)
{
    int heard = -1;
    TRY(wu_send(job, me, OTHER_TAG, &me, sizeof me));
    TRY(wu_recv(job, me, OTHER_TAG, &heard, sizeof heard, NULL));
    EQUAL(heard, me);
    return 0;
}

int workload_job(bool retrying)
{
    wu_request *watch;
    retries = retrying;
    START(wu_watch(job, 1 - me, &watch));
    TRY(wu_connect(job, 1 - me, WU_FOREVER));
    wu_peer_info(job, 1 - me, "reason");
    /* No loop, so that each size has call stacks of its own. */
    TRY(swap(8, false));
    TRY(swap(500, true));
    TRY(swap(50000, true));
    TRY(swap(BIG, false));
    TRY(swap(BIG, true));
    TRY(swap_parts());
    TRY(use_region(false));
    TRY(use_region(true));
    TRY(talk_to_self());
    return broadcast();
}

int workload_group(void)
{
    wu_group *group;
    TRY(wu_group_open(job, NULL, &group));
    TRY(wu_group_send(group, outgoing, 3000, 1000));
    TRY(broadcast());
    TRY(reduce());
    wu_group_close(group);
    return 0;
}

/* It is left with a send and a collective under way. */
static int use_and_leave(wu_job *part)
{
    wu_request *request;
    int own = 1, count = 0;
    TRY(wu_allreduce(part, &own, &count, 1, WU_INT32, WU_SUM));
    EQUAL(count, wu_size(part));
    TRY(wu_isend(part, wu_size(part) - 1 - wu_rank(part), OTHER_TAG, outgoing, BIG, &request));
    TRY(wu_iallreduce(part, outgoing, incoming, BIG, WU_UINT8, WU_SUM, &request));
    return wu_leave(part);
}

int workload_subjobs(void)
{
    wu_job *copy, *pair, *survivors;
    TRY(wu_connect(job, 1 - me, WU_FOREVER));
    TRY(wu_split(job, 0, -me, &copy));
    TRY(wu_subset(copy, (int[]){1, 0}, 2, &pair));
    TRY(use_and_leave(pair));
    TRY(wu_shrink(copy, &survivors));
    TRY(use_and_leave(survivors));
    return wu_barrier(copy);
}

static const char address[] = "127.0.0.1:7001";

/* The watch ends the wait if the other rank has failed and left. */
static int meet_outside_the_job(wu_request *watch)
{
    wu_request *requests[2] = {watch};
    wu_status status;

    TRY(me == 0 ? wu_accept(job, &requests[1]) : wu_attach(job, address, &requests[1]));
    if (wu_wait_any(requests, COUNT(requests), &status, WU_FOREVER) == 0)
        return wu_connect(job, 1 - me, 0);
    return status.error ? status.error : status.rank;
}

int workload_attach(void)
{
    wu_request *watch;

    TRY(wu_watch(job, 1 - me, &watch));
    TRY(me == 0 ? wu_listen(job, address) : 0);
    for (int turn = 0; turn < 2; turn++) {
        int peer = meet_outside_the_job(watch), heard = -1;
        TRY(peer);
        TRY(wu_send(job, peer, OTHER_TAG, &me, sizeof me));
        TRY(wu_recv(job, peer, OTHER_TAG, &heard, sizeof heard, NULL));
        EQUAL(heard, 1 - me);
        OK(wu_forget(job, peer));
    }
    return wu_barrier(job);
}
