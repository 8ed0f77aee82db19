/* The head of a launcher on several hosts, and what passes between it and a branch. */
#include "bootstrap/head.h"
#include "bootstrap/roster.h"
#include "unit.h"

struct mailbox {
    int count;
    size_t size;
    uint8_t bytes[4096]; /* the last message */
};

static struct poller poller;
static struct head *head;
static struct launch *branch;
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
           head_open(&poller, 2, (struct launch_link){deliver, &down}, &head) ||
           launch_open_branch(&poller, &log, 2, head_token(head),
                              (struct launch_link){deliver, &up}, &branch);
}

static int close_all(void **state)
{
    (void)state;
    launch_close(branch);
    head_close(head);
    poller_close(&poller);
    return 0;
}

/* `who` is the process's ticket and its whole card. */
static void report(enum report kind, uint32_t outcomes, uint8_t who, int rank, int64_t patience)
{
    uint8_t listing[LISTING_MAX], bytes[2 * CHECK_IN_MAX];
    struct writer card = writer_on(listing, sizeof listing), out = writer_on(bytes, sizeof bytes);
    struct check_in check_in = {.rank = rank, .seat = -1, .patience = patience, .ticket = {who}};

    put_listing(&card, &(struct listing){.card = reader_on(&who, 1)});
    check_in.listing = reader_on(listing, card.size);
    put_number(&out, kind, 1);
    put_number(&out, outcomes, 4);
    if (kind == REPORT_CHECK_IN)
        put_check_in(&out, &check_in);
    else
        put_bytes(&out, check_in.ticket, TICKET_SIZE);
    assert_int_equal(head_receive(head, bytes, out.size), 0);
}

static void come(uint32_t outcomes, uint8_t who, int rank)
{
    report(REPORT_CHECK_IN, outcomes, who, rank, 600 * SECOND);
}

static void expect_table(int count, const char *cards)
{
    struct reader reader = reader_on(down.bytes, down.size);

    assert_int_equal(down.count, count);
    assert_int_equal(get_int(&reader), 0);
    get_part(&reader, TABLE_HEADER_SIZE);
    for (; *cards; cards++)
        assert_memory_equal(get_listing(&reader).card.at, cards, 1);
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

TEST(a_rank_that_hangs_up_frees_its_seat)
{
    come(0, 'a', 0);
    report(REPORT_HUNG_UP, 0, 'a', 0, 0);
    come(0, 'b', 1);
    come(0, 'c', 0);
    expect_table(1, "cb");
}

TEST(the_earliest_time_limit_ends_the_join_and_names_the_missing)
{
    report(REPORT_CHECK_IN, 0, 'a', 0, MILLISECOND);
    while (!down.count)
        poller_run(&poller, NEVER);
    expect_failure(ETIMEDOUT, "missing rank 1");
}

TEST(a_report_that_crossed_an_outcome_has_no_part_in_the_next_join)
{
    report(REPORT_CHECK_IN, 0, 'a', 0, 0);
    come(0, 'b', 1);
    come(1, 'c', 0);
    report(REPORT_HUNG_UP, 0, 'c', 0, 0);
    come(1, 'd', 1);
    expect_table(2, "cd");
}

TEST(a_rank_that_ends_at_a_branch_fails_the_join_at_once)
{
    come(0, 'a', 0);
    launch_rank_ended(branch, 1, "exited with status 3");
    assert_int_equal(head_receive(head, up.bytes, up.size), 0);
    expect_failure(ECONNRESET, "rank 1 exited with status 3");
    assert_int_equal(launch_receive(branch, down.bytes, down.size), 0);
}

TEST(a_lost_host_fails_later_joins_too)
{
    head_rank_ended(head, 1, "was lost with its host");
    assert_int_equal(down.count, 0);
    come(0, 'a', 0);
    expect_failure(ECONNRESET, "rank 1 was lost with its host");
}

TEST(junk_is_refused_and_spoils_nothing)
{
    static const uint8_t no_such_rank[] = {REPORT_ENDED, 0, 0, 0, 0, 2, 0, 0, 0};
    uint8_t bytes[16] = {0};

    assert_int_equal(head_receive(head, no_such_rank, sizeof no_such_rank), -EPROTO);
    for (bytes[0] = 0; bytes[0] < 6; bytes[0]++)
        for (size_t size = 0; size < 9; size++)
            assert_int_equal(head_receive(head, bytes, size), -EPROTO);
    assert_int_equal(launch_receive(branch, bytes, 3), -EPROTO);
    come(0, 'a', 0);
    come(0, 'b', 1);
    expect_table(1, "ab");
}

#define WITH_HEAD(name) cmocka_unit_test_setup_teardown(name, open_two_ranks, close_all)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_HEAD(each_join_is_announced_once_when_all_have_come),
        WITH_HEAD(a_rank_that_hangs_up_frees_its_seat),
        WITH_HEAD(the_earliest_time_limit_ends_the_join_and_names_the_missing),
        WITH_HEAD(a_report_that_crossed_an_outcome_has_no_part_in_the_next_join),
        WITH_HEAD(a_rank_that_ends_at_a_branch_fails_the_join_at_once),
        WITH_HEAD(a_lost_host_fails_later_joins_too),
        WITH_HEAD(junk_is_refused_and_spoils_nothing),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
