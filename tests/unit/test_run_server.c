/* The aggregator of `wireup run`, and what passes between it and one host's server. */
#include "bootstrap/registry.h"
#include "bootstrap/run_server.h"
#include "unit.h"

struct mailbox {
    int count;
    size_t size;
    uint8_t bytes[4096]; /* the last message */
};

static struct poller poller;
static struct run_aggregator *aggregator;
static struct run_server *host;
static struct mailbox down, up;

static void deliver(void *arg, const void *bytes, size_t size)
{
    struct mailbox *mailbox = arg;

    EXPECT(size < sizeof mailbox->bytes);
    memset(mailbox->bytes, 0, sizeof mailbox->bytes);
    memcpy(mailbox->bytes, bytes, mailbox->size = size);
    mailbox->count++;
}

static int open_two_ranks(void **state)
{
    static const struct log log;

    (void)state;
    down = up = (struct mailbox){0};
    return poller_open(&poller) ||
           run_aggregator_open(&poller, 2, (struct run_link){deliver, &down}, &aggregator) ||
           run_server_open(&poller, &log, 2, run_aggregator_token(aggregator),
                           (struct run_link){deliver, &up}, &host);
}

static int close_all(void **state)
{
    (void)state;
    run_server_close(host);
    run_aggregator_close(aggregator);
    poller_close(&poller);
    return 0;
}

/* `who` is the process's client id and its whole peer address. */
static void report(enum run_report kind, uint32_t outcomes, uint8_t who, int rank,
                   int64_t time_left)
{
    uint8_t entry[TABLE_ENTRY_MAX], bytes[2 * JOIN_REQUEST_MAX];
    struct writer peer_address = writer_on(entry, sizeof entry),
                  out = writer_on(bytes, sizeof bytes);
    struct join_request request = {
        .rank = rank, .slot = -1, .time_left = time_left, .client_id = {who}};

    put_table_entry(&peer_address, &(struct table_entry){.peer_address = reader_on(&who, 1)});
    request.entry = reader_on(entry, peer_address.size);
    put_number(&out, kind, 1);
    put_number(&out, outcomes, 4);
    if (kind == REPORT_JOINED)
        put_join_request(&out, &request);
    else
        put_bytes(&out, request.client_id, CLIENT_ID_SIZE);
    assert_int_equal(run_aggregator_receive(aggregator, bytes, out.size), 0);
}

static void come(uint32_t outcomes, uint8_t who, int rank)
{
    report(REPORT_JOINED, outcomes, who, rank, 600 * SECOND);
}

static void expect_table(int count, const char *addresses)
{
    struct reader reader = reader_on(down.bytes, down.size);

    assert_int_equal(down.count, count);
    assert_int_equal(get_int(&reader), 0);
    get_part(&reader, TABLE_HEADER_SIZE);
    for (; *addresses; addresses++)
        assert_memory_equal(get_table_entry(&reader).peer_address.at, addresses, 1);
    assert_int_equal(reader.left, 0);
}

static void expect_failure(int error, const char *words)
{
    struct reader reader = reader_on(down.bytes, down.size);

    assert_int_equal(get_int(&reader), error);
    assert_non_null(strstr((const char *)reader.at, words));
}

TEST(each_join_is_announced_once_when_all_have_come)
{
    come(0, 'b', 1);
    assert_int_equal(down.count, 0);
    come(0, 'a', 0);
    expect_table(1, "ab");
    come(1, 'c', 0);
    come(1, 'd', 1);
    expect_table(2, "cd");
}

TEST(a_rank_that_hangs_up_frees_its_slot)
{
    come(0, 'a', 0);
    report(REPORT_HUNG_UP, 0, 'a', 0, 0);
    come(0, 'b', 1);
    come(0, 'c', 0);
    expect_table(1, "cb");
}

TEST(the_earliest_time_limit_ends_the_join_and_names_the_missing)
{
    report(REPORT_JOINED, 0, 'a', 0, MILLISECOND);
    while (!down.count)
        poller_run(&poller, NEVER);
    expect_failure(ETIMEDOUT, "missing rank 1");
}

TEST(a_report_that_crossed_an_outcome_has_no_part_in_the_next_join)
{
    report(REPORT_JOINED, 0, 'a', 0, 0);
    come(0, 'b', 1);
    come(1, 'c', 0);
    report(REPORT_HUNG_UP, 0, 'c', 0, 0);
    come(1, 'd', 1);
    expect_table(2, "cd");
}

TEST(a_rank_that_ends_on_one_host_fails_the_join_at_once)
{
    come(0, 'a', 0);
    run_server_rank_ended(host, 1, "exited with status 3");
    assert_int_equal(run_aggregator_receive(aggregator, up.bytes, up.size), 0);
    expect_failure(ECONNRESET, "rank 1 exited with status 3");
    assert_int_equal(run_server_receive(host, down.bytes, down.size), 0);
}

TEST(a_lost_host_fails_later_joins_too)
{
    run_aggregator_rank_ended(aggregator, 1, "was lost with its host");
    assert_int_equal(down.count, 0);
    come(0, 'a', 0);
    expect_failure(ECONNRESET, "rank 1 was lost with its host");
}

TEST(junk_is_refused_and_spoils_nothing)
{
    static const uint8_t no_such_rank[] = {REPORT_ENDED, 0, 0, 0, 0, 2, 0, 0, 0};
    uint8_t bytes[16] = {0};

    assert_int_equal(run_aggregator_receive(aggregator, no_such_rank, sizeof no_such_rank),
                     -EPROTO);
    for (bytes[0] = 0; bytes[0] < 6; bytes[0]++)
        for (size_t size = 0; size < 9; size++)
            assert_int_equal(run_aggregator_receive(aggregator, bytes, size), -EPROTO);
    assert_int_equal(run_server_receive(host, bytes, 3), -EPROTO);
    come(0, 'a', 0);
    come(0, 'b', 1);
    expect_table(1, "ab");
}

#define WITH_AGGREGATOR(name) cmocka_unit_test_setup_teardown(name, open_two_ranks, close_all)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_AGGREGATOR(each_join_is_announced_once_when_all_have_come),
        WITH_AGGREGATOR(a_rank_that_hangs_up_frees_its_slot),
        WITH_AGGREGATOR(the_earliest_time_limit_ends_the_join_and_names_the_missing),
        WITH_AGGREGATOR(a_report_that_crossed_an_outcome_has_no_part_in_the_next_join),
        WITH_AGGREGATOR(a_rank_that_ends_on_one_host_fails_the_join_at_once),
        WITH_AGGREGATOR(a_lost_host_fails_later_joins_too),
        WITH_AGGREGATOR(junk_is_refused_and_spoils_nothing),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
