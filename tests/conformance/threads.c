/* Several threads on one job. */
#include "support/threads.h"

#include <poll.h>

#include "support/case.h"

enum { TALKERS = 3, KEY_MAX = 512, PART = 70000 };

static size_t random_size(uint64_t *dice)
{
    size_t limit = (size_t)4 << next_random(dice) % 17;

    return next_random(dice) % (limit < max_size ? limit : max_size);
}

/* Each size differs from the last, so a message out of order is noticed. */
static void talk_on_own_tag(int tag)
{
    uint64_t dice = (uint64_t)tag;
    wu_status status;

    for (int i = 0; i < repeats(60, 10); i++) {
        size_t size = random_size(&dice);
        if (i % 3 == 2) {
            swap_payloads(1 - me, tag, size);
        } else if (i % 3 == me) {
            send_payload(1 - me, tag, size);
        } else {
            OK(wu_probe(job, 1 - me, tag, &status, WU_FOREVER));
            EQUAL(status.size, size);
            recv_payload(1 - me, tag, size);
        }
    }
}

static void put_and_get(int tag)
{
    char key[KEY_MAX], *in = buffer_new(PART), *out = buffer_new(PART), *memory = buffer_new(PART);
    wu_region *region;
    wu_remote *remote;
    wu_request *request;
    wu_status status;

    OK(wu_region_register(job, memory, PART, WU_REMOTE_READ | WU_REMOTE_WRITE, &region));
    OK(wu_send(job, 1 - me, tag, key, (size_t)wu_region_key(region, key, sizeof key)));
    OK(wu_recv(job, 1 - me, tag, key, sizeof key, &status));
    OK(wu_remote_open(job, key, status.size, &remote));
    for (int i = 0; i < repeats(20, 3); i++) {
        payload_fill(out, PART, seed_of(me, i));
        OK(outcome(wu_put(remote, 0, out, PART, &request), &request));
        OK(outcome(wu_get(remote, 0, in, PART, &request), &request));
        payload_check(in, PART, seed_of(me, i));
    }
    wu_remote_close(remote);
    swap_payloads(1 - me, tag, 0);
    OK(wu_region_close(region));
    buffer_free(in, PART);
    buffer_free(out, PART);
    buffer_free(memory, PART);
}

static void gather_turns(void)
{
    for (int turn = 0, all[2]; turn < repeats(40, 5); turn++) {
        OK(wu_allgather(job, &(int){turn + me}, sizeof turn, all));
        EQUAL(all[1 - me], turn + 1 - me);
    }
}

static void do_own_kind_of_work(int index)
{
    if (index < TALKERS)
        talk_on_own_tag(index);
    else if (index == TALKERS)
        put_and_get(index);
    else
        gather_turns();
}

CASE(threads_connect_and_make_every_kind_of_transfer_at_once, .ranks = 2, .start = JOINED)
{
    in_threads(TALKERS + 2, do_own_kind_of_work);
}

enum { SERVERS = 4, REQUESTS = 100, REQUEST_TAG = 1, REPLY_TAG = 2 };

static atomic_int times_served[REQUESTS], deaths_reported;

/* An empty message from this rank itself stops it. */
static void serve_requests(int index)
{
    wu_status status;

    (void)index;
    for (int number;;) {
        int rc = wu_recv(job, WU_ANY_RANK, REQUEST_TAG, &number, sizeof number, &status);
        if (rc == 0 && status.rank == me)
            return;
        if (rc < 0) {
            REFUSED(rc, ECONNRESET, "rank 2");
            EQUAL(status.rank, 2);
            deaths_reported++;
            continue;
        }
        times_served[number]++;
        OK(wu_send(job, status.rank, REPLY_TAG, NULL, 0));
    }
}

static void receive_from_the_dying(int index)
{
    (void)index;
    SAME_TEXT(wu_error(), "no call has failed");
    REFUSED(wu_recv(job, 2, REPLY_TAG, NULL, 0, NULL), ECONNRESET, "rank 2");
}

CASE(threads_share_the_messages_and_the_death_of_any_rank, .ranks = 3, .parts = true)
{
    struct thread servers[SERVERS];

    if (me != 0) {
        for (int number = me - 1; number < REQUESTS; number += 2) {
            OK(wu_send(job, 0, REQUEST_TAG, &number, sizeof number));
            OK(wu_recv(job, 0, REPLY_TAG, NULL, 0, NULL));
        }
        if (me == 1) {
            mark("served");
            serve_until_mark("stopped");
            return;
        }
        await_mark("served");
        die();
    }
    for (int i = 0; i < SERVERS; i++)
        thread_begin(&servers[i], serve_requests, i);
    in_threads(2, receive_from_the_dying);
    while (!deaths_reported)
        usleep(1000);
    for (int i = 0; i < SERVERS; i++)
        OK(wu_send(job, me, REQUEST_TAG, NULL, 0));
    for (int i = 0; i < SERVERS; i++)
        thread_end(&servers[i]);
    mark("stopped");
    EQUAL(deaths_reported, 1);
    for (int number = 0; number < REQUESTS; number++)
        EQUAL(times_served[number], 1);
}

enum { LOOP_TAG = 3, CALLER_TAG = 4 };

static int loop_turns(void)
{
    return repeats(200, 20);
}

/* Its waits take in the messages for the event loop, and it starts that loop's requests. */
static void call_beside_the_loop(int index)
{
    (void)index;
    for (int turn = 0; turn < loop_turns(); turn++) {
        wu_request *request;
        OK(wu_irecv(job, 1 - me, LOOP_TAG, NULL, 0, &request));
        wu_detach(request, NULL);
        OK(wu_isend(job, 1 - me, LOOP_TAG, NULL, 0, &request));
        wu_detach(request, NULL);
        if (turn % 2)
            swap_payloads(1 - me, CALLER_TAG, 8);
        OK(wu_recv(job, me, CALLER_TAG, NULL, 0, NULL)); /* the loop has seen both */
    }
}

CASE(a_loop_hears_of_what_another_thread_starts_and_ends, .ranks = 2)
{
    struct thread caller;
    wu_status status;

    thread_begin(&caller, call_beside_the_loop, 0);
    for (int seen = 0; seen < 2 * loop_turns();) {
        bool sleeps_in_poll = seen / 4 % 2;
        int count = wu_poll(job, &status, 1, sleeps_in_poll ? WU_FOREVER : 0);
        CHECK(count == 0 || (count == 1 && status.error == 0));
        if (count && ++seen % 2 == 0)
            OK(wu_send(job, me, CALLER_TAG, NULL, 0));
        else if (!count && !sleeps_in_poll && wu_arm(job) == 0)
            EQUAL(poll(&(struct pollfd){.fd = wu_fd(job), .events = POLLIN}, 1, -1), 1);
    }
    thread_end(&caller);
}

/* Reading a buffer that the library still owns is a race by design, which only a test may have. */
__attribute__((no_sanitize("thread"))) static bool has_blank_block(const volatile char *buffer,
                                                                   size_t size)
{
    enum { STEP = 4096, BLOCK = 8 };

    for (size_t end = size; end >= BLOCK; end = end > STEP ? end - STEP : 0) {
        size_t blank = 0;
        while (blank < BLOCK && buffer[end - 1 - blank] == (char)BLANK)
            blank++;
        if (blank == BLOCK)
            return true;
    }
    return false;
}

/* From the two starts until all has arrived, neither rank makes a call. */
CASE(the_progress_thread_connects_and_transfers_alone, .ranks = 2, .start = JOINED,
     .setting = "progress=thread")
{
    size_t size = max_size < LARGE ? max_size : LARGE;
    char *out = payload_new(size, seed_of(me, 1)), *in = buffer_new(size);
    wu_request *requests[2];

    OK(wu_irecv(job, 1 - me, 1, in, size, &requests[0]));
    OK(wu_isend(job, 1 - me, 1, out, size, &requests[1]));
    while (has_blank_block(in, size))
        usleep(2000);
    mark(numbered("arrived", me));
    await_mark(numbered("arrived", 1 - me));
    finish_all(requests, COUNT(requests));
    payload_check(in, size, seed_of(1 - me, 1));
    buffer_free(out, size);
    buffer_free(in, size);
}
