/* Pairs whose first messages go on the control link, and which get a segment later. */
#include <sys/resource.h>

#include "support/case.h"

enum { ON_LINK = 8 }; /* messages in each direction, of which the runner's greeting is one */

static bool is_on_link(int rank)
{
    SAME_TEXT(wu_peer_info(job, rank, "transport"), "shm");
    return strcmp(wu_peer_info(job, rank, "method"), "unix") == 0;
}

static void meet(const char *name)
{
    mark(numbered(name, me));
    await_mark(numbered(name, 1 - me));
}

static void await_segment(void)
{
    while (is_on_link(1 - me))
        serve_for(1);
    CHECK(each_segment(NULL) > 0);
    mark(numbered("switched", me));
    serve_until_mark(numbered("switched", 1 - me));
}

CASE(say_little_to_every_rank, .start = JOINED)
{
    for (int step = 1; step < ranks; step++) {
        wu_request *request;
        int from = (me + ranks - step) % ranks, got = -1;
        OK(wu_isend(job, (me + step) % ranks, 1, &me, sizeof me, &request));
        OK(wu_recv(job, from, 1, &got, sizeof got, NULL));
        OK(finish(&request));
        EQUAL(got, from);
        CHECK(is_on_link(from));
        CONTAINS(wu_peer_info(job, from, "reason"), "until the pair sends enough");
    }
    EQUAL(each_segment(NULL), 0);
    OK(wu_barrier(job));
}

/* The argument is the sender. It fills the socket, so its switch has to wait for room. */
CASE(keep_order_from_the_link_to_the_segment, .ranks = 2)
{
    enum { COUNT = 3000, BEFORE_ANSWER = 2000 };
    static wu_request *requests[COUNT];
    static int numbers[COUNT][128];
    bool sends = me == number_argument(0);

    CHECK(is_on_link(1 - me));
    meet("asked");
    for (int i = 0; sends && i < COUNT; i++) {
        numbers[i][0] = i;
        OK(wu_isend(job, 1 - me, 1, numbers[i], sizeof *numbers, &requests[i]));
        if (i == BEFORE_ANSWER) {
            mark("full");
            await_mark("answered");
            serve_for(1);
        }
    }
    if (sends) {
        mark("sent");
        finish_all(requests, COUNT);
    } else {
        await_mark("full");
    }
    for (int i = 0; !sends && i < COUNT; i++) {
        OK(wu_recv(job, 1 - me, 1, numbers[i], sizeof *numbers, NULL));
        EQUAL(numbers[i][0], i);
        if (i == ON_LINK) {
            mark("answered");
            await_mark("sent");
        }
    }
    await_segment();
}

static void send_while_computing(int sender, int64_t tag)
{
    wu_request *request;

    if (me != sender) {
        recv_payload(sender, tag, LARGE);
        mark(numbered("received", tag));
        await_mark(numbered("ended", tag));
        return;
    }
    char *data = payload_new(LARGE, seed_of(me, tag));
    OK(wu_isend(job, 1 - me, tag, data, LARGE, &request));
    await_mark(numbered("received", tag));
    OK(finish(&request));
    buffer_free(data, LARGE);
    mark(numbered("ended", tag));
}

/* The argument is the sender. */
CASE(finish_the_first_large_message_alone, .ranks = 2)
{
    CHECK(is_on_link(1 - me));
    meet("asked");
    send_while_computing((int)number_argument(0), 1);
    await_segment();
}

/* Each has also counted an abort in its own segment, which must not stop single copy for good. */
CASE(make_a_segment_at_both_ends, .ranks = 2)
{
    char *data = payload_new(LARGE, 0);
    wu_request *request;

    meet("ready");
    OK(wu_isend(job, 1 - me, 9, data, LARGE, &request));
    EQUAL(each_segment(NULL), 1);
    OK(wu_abort(request));
    EQUAL(finish(&request), -ECANCELED);
    meet("made");
    await_segment();
    SAME_TEXT(wu_peer_info(job, 1 - me, "method"), "cma");
    talk_with(1 - me);
    meet("talked");
    send_while_computing(0, 2);
    send_while_computing(1, 3);
    buffer_free(data, LARGE);
}

/* Rank 1 is the first to want a segment. */
CASE(stay_on_the_link, .ranks = 2)
{
    if (me == 1)
        send_payload(0, 1, LARGE);
    else
        recv_payload(1, 1, LARGE);
    talk_with(1 - me);
    CHECK(is_on_link(1 - me));
    EQUAL(each_segment(NULL), 0);
    printf("%s\n", wu_peer_info(job, 1 - me, "reason"));
}

/* Rank 0 has no descriptor for the segment that rank 1 makes. */
CASE(refuse_a_segment, .ranks = 2)
{
    struct rlimit limit;

    OK(getrlimit(RLIMIT_NOFILE, &limit));
    if (me == 0)
        OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, limit.rlim_max}));
    if (me == 1) {
        recv_payload(0, 1, 8);
        send_payload(0, 1, LARGE);
    } else {
        send_payload(1, 1, 8);
        recv_payload(1, 1, LARGE);
    }
    OK(setrlimit(RLIMIT_NOFILE, &limit));
    talk_with(1 - me);
    CHECK(is_on_link(1 - me));
    EQUAL(each_segment(NULL), 0);
    CONTAINS(wu_peer_info(job, 1 - me, "reason"), "ulimit -n");
}

/* Every send that has ended arrives, and so does the goodbye behind them. */
CASE(leave_with_the_socket_full, .ranks = 2, .parts = true)
{
    static char data[16 * 1024];
    size_t size = (size_t)number_argument(0);
    wu_request *request;
    int sent = 0, received = 0;

    meet("ready");
    if (me == 0) {
        do
            OK(wu_isend(job, 1, 1, data, size, &request));
        while (wu_wait(&request, NULL, 0) == 0 && ++sent);
        leave();
        mark(numbered("sent", sent));
        mark("left");
        printf("%d sends ended\n", sent);
        return;
    }
    await_mark("left");
    while (wu_recv(job, 0, 1, data, size, NULL) == 0)
        received++;
    SAME_TEXT(wu_peer_info(job, 0, "state"), "left");
    /* The next send may have begun, and then goes before the goodbye. */
    CHECK(access(numbered("sent", received), F_OK) == 0 ||
          access(numbered("sent", received - 1), F_OK) == 0);
}

/* For a pair that stays on its link. Rank 0's first read ends inside the frame that brings the
 * first region's descriptor, and its second would also take the next descriptor. */
CASE(map_regions_behind_data_on_the_link, .ranks = 2)
{
    enum { REGIONS = 2, PADDING = 32 * 1024 - 16 - 24 };
    static char padding[PADDING];
    wu_remote *remotes[REGIONS];
    char keys[REGIONS][256];
    size_t key_size = 0;

    talk_with(1 - me);
    for (int i = 0; i < REGIONS; i++) {
        wu_region *region;
        OK(wu_region_alloc(job, 1, WU_REMOTE_READ, &region));
        *(char *)wu_region_memory(region) = (char)i;
        key_size = (size_t)wu_region_key(region, keys[i], sizeof *keys);
    }
    OK(wu_broadcast(job, 1, keys, sizeof keys));
    meet("ready");
    if (me == 1) {
        OK(wu_send(job, 0, 1, padding, PADDING));
        mark("padded");
        await_mark("asked");
        serve_for(A_WHILE_MS);
        mark("answered");
        return;
    }
    await_mark("padded");
    for (int i = 0; i < REGIONS; i++)
        OK(wu_remote_open(job, keys[i], key_size, &remotes[i]));
    mark("asked");
    await_mark("answered");
    OK(wu_recv(job, 1, 1, padding, PADDING, NULL));
    for (int i = 0; i < REGIONS; i++) {
        wu_request *request;
        char got;
        OK(outcome(wu_get(remotes[i], 0, &got, 1, &request), &request));
        EQUAL(got, i);
    }
}

CASE(have_a_segment_at_once, .ranks = 2)
{
    CHECK(!is_on_link(1 - me));
    EQUAL(each_segment(NULL), 1);
}
