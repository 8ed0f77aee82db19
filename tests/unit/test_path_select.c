/* Two ends select a transport, while each step succeeds or fails at random and messages wait. */
#include "peer/path_select.h"
#include "unit.h"

#include <stdio.h>

enum { INBOX_MAX = 64, STEPS_MAX = 1000 };

struct end {
    struct path_select select;
    struct settings settings;
    struct end *other;
    struct {
        enum frame_type type;
        size_t size;
        uint8_t bytes[ERROR_MAX + 16];
    } inbox[INBOX_MAX];
    int received, taken;
    bool has_candidate, on_trial, has_passed, is_broken;
    unsigned outcome; /* SELECT_USE or SELECT_FAIL */
};

static struct end lower, higher;
static unsigned failure_percent, failures;

static unsigned report_failure(struct end *end)
{
    static const int errors[] = {-ENODEV, -EHOSTUNREACH, -ECONNRESET, -EIO, -EINVAL};

    error_set("of failure %u", ++failures);
    end->on_trial = false;
    end->is_broken = true;
    return path_select_failed(&end->select, errors[below(COUNT_OF(errors))], below(2));
}

static void send_message(struct end *end)
{
    struct end *other = end->other;

    EXPECT(other->received < INBOX_MAX);
    struct writer writer = writer_on(other->inbox[other->received].bytes, ERROR_MAX + 16);
    path_select_write(&end->select, &writer);
    EXPECT(!writer.bad);
    other->inbox[other->received].type = end->select.to_send;
    other->inbox[other->received++].size = writer.size;
}

static void act(struct end *end, unsigned actions)
{
    if (actions & SELECT_CLOSE)
        end->has_candidate = end->on_trial = end->has_passed = false;
    if (actions & SELECT_SEND)
        send_message(end);
    if (actions & SELECT_TRY) {
        EXPECT(end->has_candidate && !end->on_trial && !end->has_passed);
        end->on_trial = true;
    }
    if (actions & SELECT_USE)
        EXPECT(end->has_passed && !end->is_broken && end->other->has_passed);
    if (actions & (SELECT_USE | SELECT_FAIL)) {
        EXPECT(!end->outcome);
        end->outcome = actions & (SELECT_USE | SELECT_FAIL);
    }
    if (actions & SELECT_OPEN) {
        EXPECT(!end->has_candidate);
        end->has_candidate = below(100) >= failure_percent;
        end->is_broken = false;
        act(end, end->has_candidate ? path_select_opened(&end->select) : report_failure(end));
    }
}

static bool has_work(const struct end *end)
{
    return !end->outcome && (end->taken < end->received || end->on_trial);
}

static void step(struct end *end)
{
    if (end->outcome)
        return;
    if (end->has_candidate && !end->is_broken && below(300) < failure_percent) {
        act(end, report_failure(end));
    } else if (end->on_trial && below(2)) {
        end->on_trial = false;
        end->has_passed = true;
        act(end, path_select_passed(&end->select));
    } else if (end->taken < end->received) {
        int i = end->taken++;
        struct reader payload = reader_on(end->inbox[i].bytes, end->inbox[i].size);
        act(end, path_select_receive(&end->select, end->inbox[i].type, payload, below(2)));
    }
}

/* Gives the end some of the transports, in any order, and returns their bits. */
static unsigned reset_end(struct end *end, struct end *other, int rank)
{
    unsigned bits = 0;

    path_select_free(&end->select);
    memset(end, 0, sizeof *end);
    end->other = other;
    path_select_init(&end->select, &end->settings, rank, !rank);
    for (int i = 0; i < 6; i++) {
        uint8_t transport = (uint8_t)below(TRANSPORTS);
        if (!(bits & 1U << transport))
            end->settings.transports[end->settings.transport_count++] = transport;
        bits |= 1U << transport;
    }
    return bits;
}

static void reset_both(void)
{
    unsigned of_lower = reset_end(&lower, &higher, 0), of_higher = reset_end(&higher, &lower, 1);

    lower.select.other_transports = of_higher;
    higher.select.other_transports = of_lower;
    failures = 0;
}

static void expect_a_reason_for_each_before(int position, const char *text)
{
    for (int i = 0; i < position; i++) {
        char clause[32];
        snprintf(clause, sizeof clause, "no %s because ",
                 transport_names[lower.settings.transports[i]]);
        EXPECT((text = strstr(text, clause)));
    }
}

static void run_schedule(void)
{
    reset_both();
    failure_percent = (unsigned)below(4) * 20;
    act(&lower, path_select_start(&lower.select));
    for (int i = 0; has_work(&lower) || has_work(&higher); i++) {
        EXPECT(i < STEPS_MAX);
        step(below(2) ? &lower : &higher);
    }
    if (lower.outcome == SELECT_FAIL) {
        EXPECT(lower.select.failure.code == -EHOSTUNREACH && !lower.has_candidate &&
               !higher.outcome);
        EXPECT(failures || !(lower.select.other_transports & higher.select.other_transports));
        expect_a_reason_for_each_before(lower.settings.transport_count,
                                        lower.select.failure.detail);
        return;
    }
    EXPECT(lower.outcome == SELECT_USE);
    EXPECT(higher.outcome == (higher.is_broken ? SELECT_FAIL : SELECT_USE));
    EXPECT(!higher.is_broken || strstr(higher.select.failure.detail, "of failure"));
    EXPECT(lower.select.transport == higher.select.transport);
    EXPECT(lower.select.other_transports & 1U << lower.select.transport);
    EXPECT(lower.select.tries == higher.select.tries);
    EXPECT(lower.select.rdma_failed == higher.select.rdma_failed);
    EXPECT(!lower.select.bad_setting || lower.select.transport != TRANSPORT_TCP);
    EXPECT(!strcmp(path_select_refusals(&lower.select), path_select_refusals(&higher.select)));
    expect_a_reason_for_each_before(lower.select.position, path_select_refusals(&lower.select));
}

TEST(both_ends_agree_on_the_transport_and_the_reasons)
{
    for_seeds(3000, run_schedule);
}

TEST(a_short_or_unexpected_message_fails_the_pair)
{
    static const uint8_t zeros[16];
    static const struct {
        enum frame_type type;
        size_t size;
    } cases[] = {{FRAME_PROPOSE, 3}, {FRAME_CONFIRM, 16}, {FRAME_ACCEPT, 16}, {FRAME_PASSED, 16}};

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct reader payload = reader_on(zeros, cases[i].size);
        reset_both();
        assert_int_equal(path_select_receive(&higher.select, cases[i].type, payload, false),
                         SELECT_FAIL);
        assert_int_equal(higher.select.failure.code, -EPROTO);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_ends_agree_on_the_transport_and_the_reasons),
        cmocka_unit_test(a_short_or_unexpected_message_fails_the_pair)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
