/* Who gets which rank at a join, and what the outcome is. */
#include "bootstrap/registry.h"
#include "unit.h"
#include "util/clock.h"
#include "util/settings.h"

static struct rank_registry registry;

/* `who` is the process's client id and its whole peer address. */
static int come(uint8_t who, struct join_request request)
{
    uint8_t entry[TABLE_ENTRY_MAX];
    struct writer writer = writer_on(entry, sizeof entry);

    put_table_entry(&writer, &(struct table_entry){.peer_address = reader_on(&who, 1)});
    request.entry = reader_on(entry, writer.size);
    request.client_id[0] = who;
    request.slot = -1;
    request.time_left = request.time_left ? request.time_left : 60 * SECOND;
    return registry_add(&registry, &request, 0);
}

#define COME(who, ...) come(who, (struct join_request){__VA_ARGS__})

static int rank_of(uint8_t who)
{
    return table_find(&registry.table, reader_on(&who, 1), 0);
}

static int open_four(void **state)
{
    (void)state;
    return registry_open(&registry, 4);
}

static int close_registry(void **state)
{
    (void)state;
    registry_close(&registry);
    return 0;
}

TEST(automatic_ranks_give_way_to_named_ones)
{
    assert_int_equal(COME('a', .rank = 0), 0);
    assert_int_equal(COME('b', .rank = RANK_AUTO), 1);
    assert_int_equal(COME('c', .rank = RANK_AUTO), 2);
    assert_false(registry_decide(&registry, 0));
    assert_int_equal(COME('d', .rank = 1), 1);
    assert_int_equal(COME('b', .rank = RANK_AUTO), 3);
    assert_true(registry_decide(&registry, 0));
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
    assert_int_equal(registry.joined, 1);
    registry_release(&registry, 2);
    assert_int_equal(COME('b', .rank = 2), 2);
}

TEST(the_earliest_deadline_ends_it_for_all)
{
    COME('a', .rank = 0);
    COME('b', .rank = 2, .time_left = SECOND);
    assert_false(registry_decide(&registry, SECOND - 1));
    assert_true(registry_decide(&registry, SECOND));
    assert_int_equal(registry.failure.code, -ETIMEDOUT);
    assert_non_null(strstr(error_detail(&registry.failure), "missing ranks 1, 3: only 2 of 4"));
}

TEST(min_size_goes_on_at_the_deadline_and_no_sooner)
{
    COME('a', .rank = 0, .min_size = 2);
    COME('b', .rank = 3);
    assert_false(registry_decide(&registry, 0));
    assert_true(registry_decide(&registry, 60 * SECOND));
    assert_int_equal(registry.state, REGISTRY_COMPLETE);
    assert_int_equal(table_entry(&registry.table, 1).peer_address.left, 0);
    assert_int_equal(rank_of('b'), 3);
}

TEST(nobody_waits_for_a_rank_that_has_ended)
{
    registry_note_ended(&registry, 3, "exited with status 9");
    COME('a', .rank = 0);
    assert_true(registry_decide(&registry, 0));
    assert_non_null(strstr(error_detail(&registry.failure), "rank 3 exited with status 9"));

    registry_reset(&registry);
    for (int rank = 0; rank < 3; rank++) {
        assert_false(registry_decide(&registry, 0));
        COME((uint8_t)rank, .rank = rank, .min_size = 1);
    }
    assert_true(registry_decide(&registry, 0));
    assert_int_equal(registry.state, REGISTRY_COMPLETE);
}

TEST(the_odd_key_is_blamed_even_at_rank_0)
{
    for (int rank = 0; rank < 4; rank++)
        COME((uint8_t)rank, .rank = rank, .key_fingerprint = {rank == 0});
    assert_true(registry_decide(&registry, 0));
    assert_int_equal(registry.failure.code, -EACCES);
    assert_non_null(strstr(error_detail(&registry.failure), "the key of rank 0 differs"));
}

TEST(a_table_cut_anywhere_is_refused)
{
    struct table table;

    for (int rank = 0; rank < 4; rank++)
        COME((uint8_t)rank, .rank = rank);
    assert_true(registry_decide(&registry, 0));
    for (size_t length = 1; length <= registry.table.length; length++) {
        uint8_t *bytes = malloc(length);
        EXPECT(bytes);
        int rc = table_parse(&table, memcpy(bytes, registry.table.bytes, length), length, false);
        assert_int_equal(rc, length < registry.table.length ? -EPROTO : 0);
        table_free(&table);
    }
}

#define WITH_REGISTRY(name) cmocka_unit_test_setup_teardown(name, open_four, close_registry)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_REGISTRY(automatic_ranks_give_way_to_named_ones),
        WITH_REGISTRY(a_refusal_gives_both_values_and_spoils_nothing),
        WITH_REGISTRY(the_earliest_deadline_ends_it_for_all),
        WITH_REGISTRY(min_size_goes_on_at_the_deadline_and_no_sooner),
        WITH_REGISTRY(nobody_waits_for_a_rank_that_has_ended),
        WITH_REGISTRY(the_odd_key_is_blamed_even_at_rank_0),
        WITH_REGISTRY(a_table_cut_anywhere_is_refused),
    };

    return secret_init() < 0 || cmocka_run_group_tests(tests, NULL, NULL);
}
