/* Ranks in multicast groups. Start them only in a private network. The arguments are the group's
 * settings. */
#include <poll.h>

#include "support/case.h"

enum { SIZE = 1000, SHORT = 300, MANY = 100, DATAGRAM_MAX = 65536 };

static char buffer[DATAGRAM_MAX];

static int try_group(const char *role, wu_group **group)
{
    const char *settings[16] = {role};

    for (size_t i = 0; arguments[i] && i < COUNT(settings) - 2; i++)
        settings[i + 1] = arguments[i];
    return wu_group_open(job, settings, group);
}

static wu_group *open_as(const char *role)
{
    wu_group *group;

    OK(try_group(role, &group));
    return group;
}

static wu_group *open_from_rank_0(void)
{
    return open_as(me ? "role=receive" : "role=send");
}

/* The last is short. */
static void send_many(wu_group *group, int64_t first, int count)
{
    size_t size = (size_t)(count - 1) * SIZE + SHORT;
    char *data = buffer_new(size);

    for (int i = 0; i < count; i++)
        payload_fill(data + (size_t)i * SIZE, i < count - 1 ? SIZE : SHORT, seed_of(me, first + i));
    OK(wu_group_send(group, data, size, SIZE));
    buffer_free(data, size);
}

static wu_status receive_one(wu_group *group)
{
    wu_status status;

    OK(wu_group_recv(group, buffer, sizeof buffer, &status, WU_FOREVER));
    payload_check(buffer, status.size, seed_of(status.rank, status.tag));
    return status;
}

CASE(group_all_to_all, .start = JOINED)
{
    wu_group *group = open_as("role=both");
    int64_t *next = calloc((size_t)ranks, sizeof *next);

    send_many(group, 0, MANY);
    for (int i = 0; i < MANY * (ranks - 1); i++) {
        wu_status status = receive_one(group);
        CHECK(status.rank != me);
        EQUAL(status.tag, next[status.rank]++);
        EQUAL(status.size, status.tag < MANY - 1 ? SIZE : SHORT);
    }
    EQUAL(wu_group_recv(group, buffer, sizeof buffer, NULL, A_WHILE_MS), -ETIMEDOUT);
    EQUAL(wu_group_count(group, WU_ANY_RANK, "received"), MANY * (ranks - 1));
    EQUAL(wu_group_count(group, (me + 1) % ranks, "received"), MANY);
    EQUAL(wu_group_count(group, WU_ANY_RANK, "reachable"), 1);
    EQUAL(wu_group_count(group, WU_ANY_RANK, "foreign"), 0);
    printf("%s %s %s %zu\n", wu_group_info(group, "transport"), wu_group_info(group, "address"),
           wu_group_info(group, "device"), wu_group_max_size(group));
    free(next); /* wu_leave closes the group */
}

CASE(group_sends_full_bursts, .ranks = 2)
{
    enum { TWO_BURSTS = 128 };
    wu_group *group = open_from_rank_0();

    if (me == 0)
        send_many(group, 0, TWO_BURSTS + 1);
    else
        for (int i = 0; i <= TWO_BURSTS; i++)
            EQUAL(receive_one(group).tag, i);
}

/* Rank 0 sends. The job must outlive a refusal. */
CASE(group_try_to_open, .start = JOINED)
{
    wu_group *group;
    int rc = try_group(me ? "role=receive" : "role=send", &group);

    if (rc < 0) {
        CHECK(!group);
        printf("refused %s: %s\n", strerrorname_np(-rc), wu_error());
        return;
    }
    printf("opened %zu, reachable", wu_group_max_size(group));
    for (int rank = 0; rank < ranks; rank++)
        printf(" %d", (int)wu_group_count(group, rank, "reachable"));
    printf("\n");
    wu_group_close(group);
}

static void send_at_the_limits(wu_group *group)
{
    size_t most = wu_group_max_size(group);

    EQUAL(wu_group_send(group, buffer, most + 1, most + 1), -EMSGSIZE);
    CONTAINS(wu_error(), "MTU");
    EQUAL(wu_group_send(group, buffer, 8, 0), -EINVAL);
    EQUAL(wu_group_send(group, NULL, 8, 8), -EINVAL);
    EQUAL(wu_group_recv(group, buffer, 8, NULL, 0), -EINVAL);
    CONTAINS(wu_error(), "role=receive");
    EQUAL(wu_group_count(group, WU_ANY_RANK, "colour"), -ENOENT);
    EQUAL(wu_group_count(group, ranks, "received"), -EINVAL);
    OK(wu_group_send(group, NULL, 0, 0));
    for (int tag = 1; tag <= 2; tag++) {
        payload_fill(buffer, most, seed_of(0, tag));
        OK(wu_group_send(group, buffer, most, most));
    }
}

CASE(group_limits, .ranks = 3)
{
    wu_group *group = open_as(me == 0 ? "role=send" : me == 1 ? "role=receive" : "role=none");
    wu_status status;

    if (me == 0)
        send_at_the_limits(group);
    else
        EQUAL(wu_group_send(group, buffer, 8, 8), -EINVAL);
    if (me == 1) {
        EQUAL(receive_one(group).size, 0);
        EQUAL(wu_group_recv(group, buffer, 8, &status, WU_FOREVER), -EMSGSIZE);
        EQUAL(status.size, wu_group_max_size(group));
        EQUAL(receive_one(group).tag, 2);
    }
    wu_group_close(group);
    wu_group_close(NULL);
}

/* Two groups at one address: each is foreign to the other. */
CASE(group_twice, .ranks = 2)
{
    wu_group *first = open_from_rank_0(), *second = open_from_rank_0();

    if (me == 0) {
        OK(wu_group_send(second, buffer, (size_t)MANY * 8, 8));
        send_many(first, 0, 1);
        return;
    }
    EQUAL(receive_one(first).size, SHORT);
    /* One group's datagram may overtake the other's. */
    while (wu_group_count(first, WU_ANY_RANK, "foreign") < MANY)
        EQUAL(wu_group_recv(first, buffer, sizeof buffer, NULL, 1), -ETIMEDOUT);
    EQUAL(wu_group_count(first, WU_ANY_RANK, "received"), 1);
}

CASE(group_in_an_event_loop, .ranks = 2)
{
    wu_group *group = open_from_rank_0();
    struct pollfd input = {.fd = wu_fd(job), .events = POLLIN};

    if (me == 0) {
        await_mark("armed");
        send_many(group, 0, 2);
        await_mark("drained");
        return;
    }
    while (wu_arm(job) == -EAGAIN)
        OK(wu_poll(job, NULL, 0, 0));
    mark("armed");
    while (wu_group_recv(group, buffer, sizeof buffer, NULL, 0) == -ETIMEDOUT)
        if (wu_arm(job) == 0)
            EQUAL(poll(&input, 1, -1), 1);
    while (wu_arm(job) == 0)
        EQUAL(poll(&input, 1, -1), 1);

    /* An unread datagram must not keep other calls from sleeping. */
    double before = cpu_time();
    OK(wu_poll(job, NULL, 0, 500));
    AT_MOST(cpu_time() - before, 0.1);
    EQUAL(wu_arm(job), -EAGAIN);
    EQUAL(receive_one(group).tag, 1);
    mark("drained");
}

CASE(group_outlives_its_sender, .ranks = 3, .start = JOINED, .parts = true)
{
    wu_group *group = open_from_rank_0();

    if (me == 0) {
        await_mark("open-1");
        await_mark("open-2");
        send_many(group, 0, 1);
        die();
    }
    mark(numbered("open", me));
    receive_one(group);
    EQUAL(wu_group_recv(group, buffer, sizeof buffer, NULL, WU_FOREVER), -ECONNRESET);
}

/* The receiver looks away while far more comes than its buffer holds. */
CASE(group_overflows, .ranks = 2)
{
    enum { FLOOD = 5000 };
    wu_group *group = open_from_rank_0();
    int64_t received = 0;

    OK(wu_barrier(job));
    if (me == 0) {
        await_mark("away");
        for (int i = 0; i < FLOOD / 50; i++) /* all alike, since a smaller one might still fit */
            OK(wu_group_send(group, buffer, (size_t)50 * SIZE, SIZE));
        mark("flooded");
        await_mark("drained");
        send_many(group, FLOOD, 1);
        return;
    }
    mark("away");
    await_mark("flooded");
    while (wu_group_recv(group, buffer, sizeof buffer, NULL, 4 * A_WHILE_MS) == 0)
        received++;
    CHECK(received < FLOOD);
    CHECK(wu_group_count(group, 0, "recent_drops") > 0);
    mark("drained");
    EQUAL(receive_one(group).tag, FLOOD);
    EQUAL(wu_group_count(group, 0, "recent_drops"), 0);
    EQUAL(wu_group_count(group, 0, "host_drops"), FLOOD - received);
    EQUAL(wu_group_count(group, WU_ANY_RANK, "host_drops"), FLOOD - received);
}
