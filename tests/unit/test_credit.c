/* Credit between two ranks, in seeded random schedules of crossing traffic, withdrawn frames,
 * duplicated frames and deaths. */
#include "proto/credit.h"
#include "unit.h"

enum { QUEUE_MAX = 16384, STEPS = 6000 };

struct frame {
    bool is_message; /* any other frame is free */
    size_t size;
    uint32_t credit;
};

struct end {
    struct credit credit;
    struct frame wire[QUEUE_MAX]; /* on the way from this end */
    size_t sent, delivered;
    size_t stored[QUEUE_MAX], stored_count, stored_bytes;
    bool dead;
};

static struct end ends[2];
static size_t refusals, caught;

static size_t some_size(void)
{
    static const size_t limits[] = {16, 200, 2 * BUFFERED_MAX, TCP_EAGER_MAX};

    return below(limits[below(COUNT_OF(limits))] + 1);
}

static void post(struct end *end, bool is_message, size_t size)
{
    EXPECT(end->sent < QUEUE_MAX);
    if (is_message)
        credit_spend(&end->credit, size);
    end->wire[end->sent++] = (struct frame){is_message, size, credit_repay(&end->credit)};
}

static void send_one(struct end *end)
{
    size_t size = some_size();

    if (!below(50))
        credit_open_reserve(&end->credit);
    refusals += !credit_covers(&end->credit, size);
    post(end, credit_covers(&end->credit, size), size);
}

static void withdraw(struct end *end)
{
    if (end->sent == end->delivered)
        return;
    struct frame frame = end->wire[--end->sent];
    if (frame.is_message)
        credit_undo_spend(&end->credit, frame.size);
    credit_undo_repay(&end->credit, frame.credit);
}

static bool take(struct end *end, struct frame frame)
{
    if (!credit_returned(&end->credit, frame.credit) ||
        (frame.is_message && !credit_charge(&end->credit, frame.size)))
        return false;
    if (frame.is_message) {
        EXPECT(end->stored_count < QUEUE_MAX);
        end->stored[end->stored_count++] = frame.size;
        end->stored_bytes += frame.size;
    }
    EXPECT(end->stored_bytes <= CREDIT_WINDOW);
    return true;
}

static void deliver(struct end *from, struct end *to)
{
    if (from->delivered < from->sent)
        EXPECT(take(to, from->wire[from->delivered++]));
}

static void receive(struct end *end)
{
    if (end->stored_count == 0)
        return;
    size_t i = below(end->stored_count), size = end->stored[i];
    end->stored[i] = end->stored[--end->stored_count];
    end->stored_bytes -= size;
    if (credit_free(&end->credit, size))
        post(end, false, 0);
}

static void run_traffic(bool may_die)
{
    size_t eagerness = 1 + below(6);

    memset(ends, 0, sizeof ends);
    for (int step = 0; step < STEPS; step++) {
        size_t i = below(2), action = below(10 + eagerness);
        if (may_die && below(STEPS) == 0)
            ends[0].dead = true;
        if (ends[i].dead)
            continue;
        if (action < 5)
            deliver(&ends[!i], &ends[i]);
        else if (action < 9)
            receive(&ends[i]);
        else if (action == 9)
            withdraw(&ends[i]);
        else
            send_one(&ends[i]);
        EXPECT(ends[i].credit.spent <= CREDIT_UNITS && ends[i].credit.owed <= ends[i].credit.held);
    }
}

static bool drain(struct end *end, struct end *other)
{
    bool moved = !end->dead && (other->delivered < other->sent || end->stored_count);

    if (moved) {
        deliver(other, end);
        receive(end);
    }
    return moved;
}

static void honest_schedule(void)
{
    run_traffic(below(2));
    for (bool moved = true; moved;) {
        moved = drain(&ends[0], &ends[1]);
        moved |= drain(&ends[1], &ends[0]);
    }
    /* What a dead rank had sent could all be received; and between the living, none has leaked. */
    EXPECT(ends[1].credit.held == ends[1].credit.owed);
    for (int i = 0; i < 2 && !ends[0].dead; i++) {
        EXPECT(ends[i].credit.spent == ends[!i].credit.owed);
        post(&ends[!i], false, 0);
        deliver(&ends[!i], &ends[i]);
        EXPECT(ends[i].credit.spent == 0);
    }
}

TEST(payload_stays_under_the_cap_and_no_credit_leaks)
{
    for_seeds(300, honest_schedule);
    assert_true(refusals > 0);
}

static void duplicating_schedule(void)
{
    run_traffic(false);

    struct frame frame = ends[0].wire[below(ends[0].sent)];
    int copies = 0;
    while (copies <= CREDIT_UNITS && take(&ends[1], frame))
        copies++;
    EXPECT(copies <= CREDIT_UNITS || (!frame.is_message && !frame.credit));
    caught += copies <= CREDIT_UNITS;
}

TEST(duplicates_are_caught_before_the_cap_is_passed)
{
    for_seeds(200, duplicating_schedule);
    assert_true(caught > 0 || getenv("SEED"));
}

TEST(a_message_costs_what_storing_it_takes)
{
    for (size_t size = 0; size <= UNEXPECTED_INLINE_MAX; size++)
        assert_int_equal(credit_cost(size), 1);
    for (size_t size = UNEXPECTED_INLINE_MAX + 1, pooled = UNEXPECTED_POOLED_MIN;
         size <= TCP_EAGER_MAX; size++) {
        pooled *= size > pooled ? 2 : 1;
        assert_true((size_t)credit_cost(size) * CREDIT_UNIT >=
                    64 + (size <= BUFFERED_MAX ? pooled : size));
    }
    assert_true(credit_cost(TCP_EAGER_MAX) <= CREDIT_UNITS / 2);
}

TEST(a_backlog_leaves_a_reserve_for_messages_that_overtake_it)
{
    struct credit credit = {0};

    for (int round = 0; round < 2; round++) {
        credit_open_reserve(&credit); /* too early to count */
        while (credit_covers(&credit, 8))
            credit_spend(&credit, 8);
        credit_open_reserve(&credit);
        for (int i = 0; i < CREDIT_UNITS; i++) {
            assert_true(credit_covers(&credit, BUFFERED_MAX));
            credit_spend(&credit, BUFFERED_MAX);
            assert_true(credit_returned(&credit, credit_cost(BUFFERED_MAX)));
        }
        assert_true(credit_returned(&credit, credit.spent));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_backlog_leaves_a_reserve_for_messages_that_overtake_it),
        cmocka_unit_test(payload_stays_under_the_cap_and_no_credit_leaks),
        cmocka_unit_test(duplicates_are_caught_before_the_cap_is_passed),
        cmocka_unit_test(a_message_costs_what_storing_it_takes),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
