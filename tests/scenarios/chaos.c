/* Random checked traffic between all ranks, for the test that kills and stops them and spoils their
 * links. A rank fails on any wrong byte. It prints each peer with which anything went missing, and
 * the test, which knows the faults, says whether that may be. */
#include <sys/queue.h>

#include "scenarios/chaos_aborts.h"
#include "scenarios/chaos_threads.h"
#include "support/case.h"
#include "support/heap.h"

enum { WINDOW = 4, STEPS_BETWEEN_COLLECTIVES = 48, SIZE_BITS = 19, BIGGEST = 1 << SIZE_BITS };
enum { KEY_MAX = 256, NUMBER_SIZE = sizeof(uint64_t) };

/* Two streams of numbered messages, for receives that name their sender and for those that do not.
 * The rest go round a put (PUT_DONE, PUT_SEEN), or begin and end a pair's talk. */
enum tag { NAMED, WILD, PUT_DONE, PUT_SEEN, KEY, END };
enum { STREAMS = 2, ABORTS_TAG = 999, THREADS_TAG = 1000 };

struct partner {
    int rank;
    uint64_t sent[STREAMS], received[STREAMS], due[STREAMS];
    uint64_t posted, puts, puts_seen;
    int sending, receiving, others; /* unfinished tasks */
    bool putting, said_end, heard_end, exhausted, broken;
    wu_remote *remote;
};

struct task {
    LIST_ENTRY(task) link;
    struct partner *partner;
    void (*ended)(struct task *task, const wu_status *status);
    int *count;
    char *buffer;
    size_t size;
    uint64_t number;
};

static uint64_t seed, dice, operations, bytes_checked;
static struct partner *partners;
static LIST_HEAD(, task) tasks;
static wu_region *region;
static wu_request *wild_receive;
static int wild_count, listening;
static bool draining;

static uint64_t content(int from, int to, enum tag tag, uint64_t number)
{
    uint64_t state = seed << 44 ^ number << 20 ^ (uint64_t)(from << 12 | to << 4 | (int)tag);
    next_random(&state);
    return next_random(&state);
}

static size_t size_of(uint64_t state)
{
    size_t bits = 4 + next_random(&state) % (SIZE_BITS - 3);
    return NUMBER_SIZE + next_random(&state) % ((1U << bits) - NUMBER_SIZE);
}

static void check_bytes(const char *bytes, size_t size, uint64_t expected)
{
    payload_check(bytes, size, expected);
    bytes_checked += size;
    operations++;
}

/* ---- Tasks ---- */

static struct task *task_new(struct partner *partner, int *count, size_t size,
                             void (*ended)(struct task *, const wu_status *))
{
    struct task *task = malloc(sizeof *task);
    CHECK(task);
    *task = (struct task){{0}, partner, ended, count, buffer_new(size), size, 0};
    LIST_INSERT_HEAD(&tasks, task, link);
    ++*count;
    return task;
}

static void task_free(struct task *task)
{
    LIST_REMOVE(task, link);
    buffer_free(task->buffer, task->size);
    free(task);
}

static void task_end(struct task *task, const wu_status *status)
{
    CHECK(!status->error || status->error == -ECONNRESET || status->error == -EHOSTUNREACH ||
          (status->error == -ECANCELED && !task->partner));
    --*task->count;
    task->ended(task, status);
    task_free(task);
}

static void task_start(struct task *task, int started, wu_request **request)
{
    OK(started);
    wu_detach(*request, task);
}

static void send_task(struct task *task, enum tag tag)
{
    wu_request *request;
    task_start(task, wu_isend(job, task->partner->rank, tag, task->buffer, task->size, &request),
               &request);
}

static void receive_task(struct task *task, enum tag tag)
{
    wu_request *request;
    task_start(task, wu_irecv(job, task->partner->rank, tag, task->buffer, task->size, &request),
               &request);
}

static void note_result(struct task *task, const wu_status *status)
{
    task->partner->broken |= status->error != 0;
}

static void collect(int timeout_ms)
{
    wu_status ended[16];
    int count = wu_poll(job, ended, COUNT(ended), timeout_ms);
    CHECK(count >= 0);
    for (int i = 0; i < count; i++)
        task_end(ended[i].context, &ended[i]);
}

/* ---- Messages ---- */

static void send_message(struct partner *partner, enum tag stream)
{
    uint64_t number = partner->sent[stream]++, state = content(me, partner->rank, stream, number);
    struct task *task = task_new(partner, &partner->sending, size_of(state), note_result);
    memcpy(task->buffer, &number, NUMBER_SIZE);
    payload_fill(task->buffer + NUMBER_SIZE, task->size - NUMBER_SIZE, state);
    send_task(task, stream);
}

static uint64_t check_message(const struct task *task, const wu_status *status)
{
    uint64_t number;
    memcpy(&number, task->buffer, NUMBER_SIZE);
    uint64_t state = content(status->rank, me, (enum tag)status->tag, number);
    check_context("message %llu from rank %d", (unsigned long long)number, status->rank);
    EQUAL(status->size, size_of(state));
    check_bytes(task->buffer + NUMBER_SIZE, status->size - NUMBER_SIZE, state);
    partners[status->rank].received[status->tag]++;
    return number;
}

static void on_named(struct task *task, const wu_status *status)
{
    if (status->error)
        task->partner->exhausted = true;
    else
        EQUAL(check_message(task, status), task->number);
}

static void receive_named(struct partner *partner)
{
    size_t size = size_of(content(partner->rank, me, NAMED, partner->posted));
    struct task *task = task_new(partner, &partner->receiving, size, on_named);
    task->number = partner->posted++;
    receive_task(task, NAMED);
}

static void receive_wild(void);

/* It skips what a dying rank failed to send, so a gap only counts against that rank. */
static void on_wild(struct task *task, const wu_status *status)
{
    static uint64_t next[64];
    if (status->error == -ECANCELED)
        return;
    OK(status->error);
    uint64_t number = check_message(task, status);
    CHECK(status->rank < (int)COUNT(next) && number >= next[status->rank]);
    partners[status->rank].broken |= number > next[status->rank];
    next[status->rank] = number + 1;
    if (draining)
        receive_wild();
}

static void receive_wild(void)
{
    struct task *task = task_new(NULL, &wild_count, BIGGEST, on_wild);
    task_start(task, wu_irecv(job, WU_ANY_RANK, WILD, task->buffer, BIGGEST, &wild_receive),
               &wild_receive);
}

/* ---- A put into our part of the partner's region. It checks that, and then we get it back. ----
 */

static size_t offset_of(int origin, uint64_t state)
{
    return (size_t)origin * BIGGEST + state % (BIGGEST - size_of(state));
}

static void on_got(struct task *task, const wu_status *status)
{
    note_result(task, status);
    if (!status->error)
        check_bytes(task->buffer, task->size, task->number);
    task->partner->putting = false;
}

static void on_put_seen(struct task *seen, const wu_status *status)
{
    struct partner *partner = seen->partner;
    struct task *task = task_new(partner, &partner->others, size_of(seen->number), on_got);
    wu_request *request;
    note_result(seen, status);
    task->number = seen->number;
    if (status->error)
        task_end(task, status);
    else
        task_start(task,
                   wu_get(partner->remote, offset_of(me, task->number), task->buffer, task->size,
                          &request),
                   &request);
}

static void put(struct partner *partner)
{
    uint64_t state = content(me, partner->rank, PUT_DONE, partner->puts++);
    struct task *task = task_new(partner, &partner->others, size_of(state), note_result);
    wu_request *request;
    partner->putting = true;
    payload_fill(task->buffer, task->size, state);
    task_start(task,
               wu_put(partner->remote, offset_of(me, state), task->buffer, task->size, &request),
               &request);
    task_start(task_new(partner, &partner->others, 0, note_result),
               wu_notify(partner->remote, PUT_DONE, NULL, 0, &request), &request);
    task = task_new(partner, &partner->others, 0, on_put_seen);
    task->number = state;
    receive_task(task, PUT_SEEN);
}

static void on_put_done(struct task *task, const wu_status *status)
{
    struct partner *partner = task->partner;
    if (status->error)
        return;
    uint64_t state = content(partner->rank, me, PUT_DONE, partner->puts_seen++);
    check_context("a put from rank %d", partner->rank);
    check_bytes((char *)wu_region_memory(region) + offset_of(partner->rank, state), size_of(state),
                state);
    send_task(task_new(partner, &partner->others, 0, note_result), PUT_SEEN);
    receive_task(task_new(partner, &listening, 0, on_put_done), PUT_DONE);
}

/* ---- The beginning and the end of a pair's talk ---- */

static void on_key(struct task *task, const wu_status *status)
{
    note_result(task, status);
    if (!status->error)
        OK(wu_remote_open(job, task->buffer, status->size, &task->partner->remote));
}

static void on_end(struct task *task, const wu_status *status)
{
    note_result(task, status);
    task->partner->heard_end = !status->error;
    memcpy(task->partner->due, task->buffer, task->size);
}

static void greet(struct partner *partner)
{
    size_t size = (size_t)wu_region_key(region, NULL, 0);
    struct task *task = task_new(partner, &partner->others, size, note_result);
    EQUAL(wu_region_key(region, task->buffer, size), size);
    send_task(task, KEY);
    receive_task(task_new(partner, &partner->others, KEY_MAX, on_key), KEY);
    receive_task(task_new(partner, &partner->others, sizeof partner->due, on_end), END);
    receive_task(task_new(partner, &listening, 0, on_put_done), PUT_DONE);
}

static bool has_all(const struct partner *partner)
{
    return partner->heard_end && !memcmp(partner->received, partner->due, sizeof partner->due);
}

/* Returns whether nothing more will happen with this partner. */
static bool wind_down(struct partner *partner)
{
    if (!partner->said_end && !partner->putting) {
        struct task *task = task_new(partner, &partner->others, sizeof partner->sent, note_result);
        memcpy(task->buffer, partner->sent, task->size);
        send_task(task, END);
        partner->said_end = true;
    }
    while (partner->receiving < WINDOW && !partner->exhausted)
        receive_named(partner);
    return partner->said_end && !partner->sending && !partner->others &&
           (has_all(partner) || (partner->exhausted && !partner->receiving));
}

static void drain(void)
{
    draining = true;
    if (!wild_count)
        receive_wild();
    for (bool over = false; !over; collect(over ? 0 : 100)) {
        over = true;
        for (int rank = 0; rank < ranks; rank++)
            over &= rank == me || wind_down(&partners[rank]);
    }
    for (; wild_count; collect(0))
        wu_cancel(wild_receive);
}

/* ---- The traffic ---- */

static void step(void)
{
    struct partner *partner = &partners[(me + 1 + next_random(&dice) % (ranks - 1)) % ranks];
    uint64_t choice = next_random(&dice) % 8;
    if (choice < 3 && partner->sending < WINDOW && !partner->broken)
        send_message(partner, choice ? NAMED : WILD);
    else if (choice == 3 && partner->remote && !partner->putting && !partner->broken)
        put(partner);
    else if (choice == 4)
        usleep(next_random(&dice) % 8000); /* computing */
    else if (choice > 4 && partner->receiving < WINDOW && !partner->exhausted)
        receive_named(partner);
    if (!wild_count)
        receive_wild();
    if (choice % 2)
        chaos_aborts_step(partner->rank, partner->remote);
    collect(0);
}

/* Sets `stop` if any rank has it set. */
static int act_together(uint64_t round, bool *stop)
{
    int root = (int)(round % (uint64_t)ranks);
    uint64_t state = content(root, 0, END, round);
    size_t size = size_of(state);
    char *data = me == root ? payload_new(size, state) : buffer_new(size);
    uint64_t mine[2] = {content(me, 1, END, round), *stop}, (*all)[2] = calloc(ranks, sizeof mine);
    CHECK(all);
    check_context("collective round %llu", (unsigned long long)round);
    int rc = round % 2 ? wu_barrier(job) : wu_broadcast(job, root, data, size);
    if (rc == 0 && round % 2 == 0)
        check_bytes(data, size, state);
    if (rc == 0)
        rc = wu_allgather(job, mine, sizeof mine, all);
    for (int rank = 0; rc == 0 && rank < ranks; rank++) {
        EQUAL(all[rank][0], content(rank, 1, END, round));
        *stop |= all[rank][1];
    }
    buffer_free(data, size);
    free(all);
    return rc;
}

static void run_traffic(void)
{
    bool together = true;
    for (uint64_t round = 0;; round++) {
        for (int i = 0; i < STEPS_BETWEEN_COLLECTIVES; i++)
            step();
        bool stop = access("stop", F_OK) == 0;
        int rc = together ? act_together(round, &stop) : 0;
        if (rc < 0) {
            CHECK(rc == -ECONNRESET || rc == -EHOSTUNREACH);
            printf("lost collectives: %s\n", wu_error());
            together = false;
        }
        if (stop)
            return;
    }
}

static void part_from(struct partner *partner)
{
    if (partner->broken || chaos_threads_lost(partner->rank) || !has_all(partner))
        printf("lost %d: %s\n", partner->rank, wu_peer_info(job, partner->rank, "reason"));
    else
        printf("kept %d over %s\n", partner->rank, wu_peer_info(job, partner->rank, "transport"));
    wu_remote_close(partner->remote);
}

static void take_part(void)
{
    size_t size = (size_t)ranks * BIGGEST;
    char *memory = calloc(1, size);
    partners = calloc((size_t)ranks, sizeof *partners);
    CHECK(memory && partners);
    OK(me % 2 ? wu_region_alloc(job, size, WU_REMOTE_READ | WU_REMOTE_WRITE, &region)
              : wu_region_register(job, memory, size, WU_REMOTE_READ | WU_REMOTE_WRITE, &region));
    for (int rank = 0; rank < ranks; rank++) {
        partners[rank].rank = rank;
        if (rank != me)
            greet(&partners[rank]);
    }
    chaos_threads_start(THREADS_TAG);
    chaos_aborts_start(ABORTS_TAG, dice);
    run_traffic();
    chaos_aborts_finish();
    drain();
    chaos_threads_finish();
    for (int rank = 0; rank < ranks; rank++)
        if (rank != me)
            part_from(&partners[rank]);
    if (wu_leave(job) < 0)
        printf("lost goodbye: %s\n", wu_error());
    job = NULL;
    while (!LIST_EMPTY(&tasks)) /* receives for messages that were never sent */
        task_free(LIST_FIRST(&tasks));
    free(partners);
    free(memory);
}

/* librdmacm opens each device once, and keeps it and its descriptor of events for good. */
static bool is_a_device(int fd)
{
    char path[32], target[64] = "";
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return readlink(path, target, sizeof target - 1) > 0 &&
           (strstr(target, "/uverbs") || strstr(target, "[infinibandevent]"));
}

/* The argument is the seed. */
CASE(chaos, .start = NOT_JOINED, .parts = true)
{
    int descriptors = count_descriptors(is_open);
    puts("joining"); /* which gives stdout its buffer */
    chaos_threads_prepare();
    heap_warm_up_openssl();
    long heap = heap_in_use();
    join();
    seed = (uint64_t)number_argument(0);
    dice = content(me, me, END, 0);
    puts("joined");
    await_mark("go");
    take_part();
    printf("checked %llu operations and %llu bytes\n", (unsigned long long)operations,
           (unsigned long long)bytes_checked);
    int of_devices = count_descriptors(is_a_device);
    AT_MOST(of_devices, 2);
    printf("leaked %d descriptors, %d segments and %ld bytes\n",
           count_descriptors(is_open) - descriptors - of_devices, each_segment(NULL),
           heap_in_use() - heap);
}
