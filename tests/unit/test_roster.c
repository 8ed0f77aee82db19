/* Who gets which rank at a join, and what the outcome is. */
#include "bootstrap/roster.h"
#include "unit.h"
#include "util/clock.h"
#include "util/settings.h"

static struct roster roster;

/* `who` is the process's ticket and its whole card. */
static int come(uint8_t who, struct check_in check_in)
{
    uint8_t listing[LISTING_MAX];
    struct writer writer = writer_on(listing, sizeof listing);

    put_listing(&writer, &(struct listing){.card = reader_on(&who, 1)});
    check_in.listing = reader_on(listing, writer.size);
    check_in.ticket[0] = who;
    check_in.seat = -1;
    check_in.patience = check_in.patience ? check_in.patience : 60 * SECOND;
    return roster_seat(&roster, &check_in, 0);
}

#define COME(who, ...) come(who, (struct check_in){__VA_ARGS__})

static int rank_of(uint8_t who)
{
    return table_find(&roster.table, reader_on(&who, 1), 0);
}

static int open_four(void **state)
{
    (void)state;
    return roster_open(&roster, 4);
}

static int close_roster(void **state)
{
    (void)state;
    roster_close(&roster);
    return 0;
}

TEST(automatic_ranks_give_way_to_named_ones)
{
    assert_int_equal(COME('a', .rank = 0), 0);
    assert_int_equal(COME('b', .rank = RANK_AUTO), 1);
    assert_int_equal(COME('c', .rank = RANK_AUTO), 2);
    assert_false(roster_decide(&roster, 0));
    assert_int_equal(COME('d', .rank = 1), 1);
    assert_int_equal(COME('b', .rank = RANK_AUTO), 3);
    assert_true(roster_decide(&roster, 0));
    assert_int_equal(rank_of('b'), 3);
    assert_int_equal(rank_of('d'), 1);
    assert_int_equal(COME('e', .rank = RANK_AUTO), -EAGAIN);
}

TEST(a_refusal_gives_both_values_and_spoils_nothing)
{
    assert_int_equal(COME('a', .rank = 2, .size = 4), 2);
    assert_int_equal(COME('b', .rank = 2), -EADDRINUSE);
    EXPECT_TEXT("rank 2 is already taken");
    assert_int_equal(COME('b', .rank = 1, .size = 5), -EINVAL);
    EXPECT_TEXT("size=5, but the root has size=4");
    assert_int_equal(COME('b', .rank = 4), -EINVAL);
    EXPECT_TEXT("rank=4, but the root has size=4");
    assert_int_equal(roster.seated, 1);
    roster_release(&roster, 2);
    assert_int_equal(COME('b', .rank = 2), 2);
}

TEST(the_earliest_deadline_ends_it_for_all)
{
    COME('a', .rank = 0);
    COME('b', .rank = 2, .patience = SECOND);
    assert_false(roster_decide(&roster, SECOND - 1));
    assert_true(roster_decide(&roster, SECOND));
    assert_int_equal(roster.error, ETIMEDOUT);
    assert_non_null(strstr(roster.why, "missing ranks 1, 3: only 2 of 4"));
}

TEST(min_size_goes_on_at_the_deadline_and_no_sooner)
{
    COME('a', .rank = 0, .min_size = 2);
    COME('b', .rank = 3);
    assert_false(roster_decide(&roster, 0));
    assert_true(roster_decide(&roster, 60 * SECOND));
    assert_int_equal(roster.state, ROSTER_COMPLETE);
    assert_int_equal(table_listing(&roster.table, 1).card.left, 0);
    assert_int_equal(rank_of('b'), 3);
}

TEST(nobody_waits_for_a_rank_that_has_ended)
{
    roster_note_ended(&roster, 3, "exited with status 9");
    COME('a', .rank = 0);
    assert_true(roster_decide(&roster, 0));
    assert_non_null(strstr(roster.why, "rank 3 exited with status 9"));

    roster_reset(&roster);
    for (int rank = 0; rank < 3; rank++) {
        assert_false(roster_decide(&roster, 0));
        COME((uint8_t)rank, .rank = rank, .min_size = 1);
    }
    assert_true(roster_decide(&roster, 0));
    assert_int_equal(roster.state, ROSTER_COMPLETE);
}

TEST(the_odd_key_is_blamed_even_at_rank_0)
{
    for (int rank = 0; rank < 4; rank++)
        COME((uint8_t)rank, .rank = rank, .key_print = {rank == 0});
    assert_true(roster_decide(&roster, 0));
    assert_int_equal(roster.error, EACCES);
    assert_non_null(strstr(roster.why, "the key of rank 0 differs"));
}

TEST(a_table_cut_anywhere_is_refused)
{
    struct table table;

    for (int rank = 0; rank < 4; rank++)
        COME((uint8_t)rank, .rank = rank);
    assert_true(roster_decide(&roster, 0));
    for (size_t length = 1; length <= roster.table.length; length++) {
        uint8_t *bytes = malloc(length);
        EXPECT(bytes);
        int rc = table_parse(&table, memcpy(bytes, roster.table.bytes, length), length, false);
        assert_int_equal(rc, length < roster.table.length ? -EPROTO : 0);
        table_free(&table);
    }
}

#define WITH_ROSTER(name) cmocka_unit_test_setup_teardown(name, open_four, close_roster)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_ROSTER(automatic_ranks_give_way_to_named_ones),
        WITH_ROSTER(a_refusal_gives_both_values_and_spoils_nothing),
        WITH_ROSTER(the_earliest_deadline_ends_it_for_all),
        WITH_ROSTER(min_size_goes_on_at_the_deadline_and_no_sooner),
        WITH_ROSTER(nobody_waits_for_a_rank_that_has_ended),
        WITH_ROSTER(the_odd_key_is_blamed_even_at_rank_0),
        WITH_ROSTER(a_table_cut_anywhere_is_refused),
    };

    return secret_init() < 0 || cmocka_run_group_tests(tests, NULL, NULL);
}
