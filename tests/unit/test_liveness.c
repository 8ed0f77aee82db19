/* The verdict on an outage, against a model of the kernel's retransmission and probe timers. */
#include "net/liveness.h"
#include "unit.h"
#include "util/clock.h"

#define FIRST_RTO (204 * MILLISECOND)
#define KERNEL_RTO_MAX (120 * SECOND)
#define START (1000 * SECOND)

enum mode { RETRANSMITS, HAS_NO_ROUTE, PROBES_A_CLOSED_WINDOW, MODES };

static const int64_t timeouts[] = {SECOND / 2, 2 * SECOND, 7 * SECOND, 30 * SECOND, 300 * SECOND};

struct sender {
    enum mode mode;
    bool obeys_rto_max; /* Linux 6.15 and later */
    int64_t rto, rto_max, next_try, heard_at, sent_at;
    struct tcp_info info;
};

static void try_again(struct sender *sender, bool is_answered)
{
    struct tcp_info *info = &sender->info;

    if (sender->mode == PROBES_A_CLOSED_WINDOW)
        info->tcpi_probes++;
    else
        info->tcpi_retransmits++;
    if (sender->mode == RETRANSMITS)
        sender->sent_at = sender->next_try;
    if (is_answered) {
        info->tcpi_probes = info->tcpi_retransmits = 0;
        sender->heard_at = sender->next_try;
    }
    info->tcpi_backoff += info->tcpi_backoff < 15;
    sender->rto = earlier(2 * sender->rto, sender->rto_max);
    sender->next_try += sender->rto;
}

/* How long after the start of an outage of this length the host is failed; or NEVER. A closed
 * window has been so for 20 s by then. */
static int64_t time_to_fail(enum mode mode, bool obeys_rto_max, int64_t outage,
                            int64_t peer_timeout)
{
    int64_t begin = mode == PROBES_A_CLOSED_WINDOW ? START - 20 * SECOND : START;
    struct sender sender = {.mode = mode,
                            .obeys_rto_max = obeys_rto_max,
                            .rto = FIRST_RTO,
                            .rto_max = KERNEL_RTO_MAX,
                            .next_try = begin + FIRST_RTO,
                            .heard_at = begin,
                            .sent_at = begin,
                            .info.tcpi_unacked = mode != PROBES_A_CLOSED_WINDOW};
    struct liveness liveness = {0};

    for (int64_t now = begin + liveness_period(peer_timeout); sender.heard_at <= START;) {
        while (sender.next_try <= now)
            try_again(&sender, sender.next_try < START || sender.next_try - START >= outage);
        sender.info.tcpi_last_ack_recv = (uint32_t)((now - sender.heard_at) / MILLISECOND);
        sender.info.tcpi_last_data_sent = (uint32_t)((now - sender.sent_at) / MILLISECOND);
        struct liveness_result verdict = liveness_judge(&liveness, &sender.info, now, peer_timeout);
        if (verdict.unreachable)
            return now - START;
        if (sender.obeys_rto_max)
            sender.rto_max = earlier(verdict.rto_max, KERNEL_RTO_MAX);
        now += verdict.check_after;
        assert_true(now < START + 3600 * SECOND);
    }
    return NEVER;
}

TEST(no_shorter_outage_fails_the_host)
{
    for (size_t i = 0; i < COUNT_OF(timeouts); i++)
        for (int mode = 0; mode < MODES; mode++)
            for (int part = 1; part <= 50; part++) {
                int64_t outage = timeouts[i] * part / 50;
                assert_true(time_to_fail(mode, false, outage, timeouts[i]) == NEVER);
                assert_true(time_to_fail(mode, true, outage, timeouts[i]) == NEVER);
            }
}

TEST(a_longer_outage_is_noticed_soon_after)
{
    for (size_t i = 0; i < COUNT_OF(timeouts); i++)
        for (int mode = 0; mode < MODES; mode++)
            assert_in_range(time_to_fail(mode, true, NEVER, timeouts[i]), timeouts[i],
                            timeouts[i] * 7 / 5 + 4 * SECOND);
}

TEST(an_older_kernel_delays_that_until_its_next_try)
{
    for (size_t i = 0; i < COUNT_OF(timeouts); i++) {
        int64_t timeout = timeouts[i];
        for (int mode = 0; mode < PROBES_A_CLOSED_WINDOW; mode++)
            assert_in_range(time_to_fail(mode, false, NEVER, timeout), timeout,
                            timeout * 5 / 2 + 4 * SECOND);
        assert_in_range(time_to_fail(PROBES_A_CLOSED_WINDOW, false, NEVER, timeout), timeout,
                        timeout + 2 * KERNEL_RTO_MAX);
    }
}

TEST(a_window_that_has_shrunk_keeps_the_kernels_own_backoff)
{
    struct tcp_info info = {
        .tcpi_unacked = 1, .tcpi_backoff = 3, .tcpi_last_ack_recv = 900, .tcpi_last_data_sent = 1};

    assert_true(liveness_judge(&(struct liveness){0}, &info, START, 30 * SECOND).rto_max == NEVER);
}

TEST(keepalives_span_the_timeout_and_little_more)
{
    for (int64_t timeout = SECOND / 10; timeout < 100000 * SECOND; timeout += timeout / 20) {
        struct keepalive keepalive = liveness_keepalive(timeout);
        assert_true((keepalive.count - 1) * SECOND * keepalive.interval > timeout);
        assert_in_range((keepalive.idle + keepalive.count * keepalive.interval) * SECOND, timeout,
                        timeout * 7 / 5 + 4 * SECOND);
        assert_in_range(keepalive.count, 2, 9);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_shorter_outage_fails_the_host),
        cmocka_unit_test(a_longer_outage_is_noticed_soon_after),
        cmocka_unit_test(an_older_kernel_delays_that_until_its_next_try),
        cmocka_unit_test(a_window_that_has_shrunk_keeps_the_kernels_own_backoff),
        cmocka_unit_test(keepalives_span_the_timeout_and_little_more),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
