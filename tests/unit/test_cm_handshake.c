/* Two ends of the connection managers' handshake, under random schedules. */
#include "cm/handshake.h"
#include "unit.h"

enum { IN_FLIGHT_MAX = 4096 };

struct end {
    struct cm_handshake handshake;
    bool offer_sent;
    int round;  /* counts the rounds that the other end has heard of, or will */
    int builds; /* less releases */
    struct {
        enum cm_message_type type;
        int round;
    } inbox[IN_FLIGHT_MAX];
    int first, count;
};

static struct end ends[2];

static void say(int me, enum cm_message_type type)
{
    struct end *other = &ends[!me];

    EXPECT(other->count < IN_FLIGHT_MAX);
    other->inbox[other->count].type = type;
    other->inbox[other->count++].round = ends[me].round;
}

static void end_round(int me)
{
    struct end *end = &ends[me];

    end->builds -= end->handshake.step >= CM_STEP_CREATE;
    if (cm_handshake_end(&end->handshake, end->offer_sent)) {
        say(me, CM_MSG_CLOSE);
        end->round++;
    }
    end->offer_sent = false;
}

static void take_steps(int me, bool may_refuse)
{
    struct end *end = &ends[me], *other = &ends[!me];

    for (enum cm_step step; (step = cm_handshake_next(&end->handshake, true));) {
        end->builds += step == CM_STEP_CREATE;
        EXPECT(end->builds <= 1);
        if (may_refuse && below(20) == 0) {
            end_round(me);
        } else if (step == CM_STEP_OFFER || step == CM_STEP_HELLO || step == CM_STEP_READY) {
            end->offer_sent = true;
            say(me, step == CM_STEP_OFFER   ? CM_MSG_OFFER
                    : step == CM_STEP_HELLO ? CM_MSG_HELLO
                                            : CM_MSG_READY);
        } else if (step == CM_STEP_CONNECTED) { /* the other end can receive, or has since closed */
            EXPECT(other->round > end->round || other->handshake.step >= CM_STEP_READY);
        }
    }
}

static void hear(int me)
{
    struct end *end = &ends[me];

    if (end->first == end->count)
        return;
    enum cm_message_type type = end->inbox[end->first].type;
    int round = end->inbox[end->first++].round;
    enum cm_validity received = cm_handshake_receive(&end->handshake, type);
    EXPECT(received == (round == end->round ? CM_VALID : CM_STALE));
    if (received == CM_VALID && type == CM_MSG_CLOSE)
        end_round(me);
}

static void act(int me, size_t action, bool may_refuse)
{
    struct cm_handshake *handshake = &ends[me].handshake;

    if (action == 0)
        handshake->created = handshake->step >= CM_STEP_CREATE;
    else if (action == 1)
        handshake->activated = handshake->step >= CM_STEP_ACTIVATE;
    else if (action == 2 && handshake->step >= CM_STEP_CREATE)
        say(me, CM_MSG_NOTE);
    else
        hear(me);
    take_steps(me, may_refuse);
}

static void settle(void)
{
    for (int i = 0; i < 40 || ends[0].first < ends[0].count || ends[1].first < ends[1].count; i++) {
        act(i % 2, 0, false);
        act(i % 2, 1, false);
        act(i % 2, 3, false);
    }
}

static void stormy_then_calm(void)
{
    memset(ends, 0, sizeof ends);
    for (size_t i = below(300); i > 0; i--) {
        int me = (int)below(2);
        if (below(8) == 0)
            ends[me].handshake.wanted = true;
        if (below(25) == 0)
            end_round(me);
        act(me, below(6), true);
    }
    settle();
    EXPECT(ends[0].handshake.step == ends[1].handshake.step);
    EXPECT(!ends[0].handshake.echoes_due && !ends[1].handshake.echoes_due);
    for (int me = 0, who = 1 + (int)below(3); me < 2; me++)
        ends[me].handshake.wanted = who >> me & 1;
    settle();
    for (int me = 0; me < 2; me++)
        EXPECT(ends[me].handshake.step == CM_STEP_CONNECTED && ends[me].builds == 1);
}

TEST(simultaneous_connects_refusals_and_reconnects_leave_one_connection)
{
    for_seeds(5000, stormy_then_calm);
}

TEST(an_offer_waits_for_a_client_that_does_not_answer)
{
    struct cm_handshake handshake = {0};

    assert_int_equal(cm_handshake_receive(&handshake, CM_MSG_OFFER), CM_VALID);
    assert_int_equal(cm_handshake_next(&handshake, false), CM_STEP_NONE);
    handshake.wanted = true;
    assert_int_equal(cm_handshake_next(&handshake, false), CM_STEP_OFFER);
    assert_int_equal(cm_handshake_next(&handshake, false), CM_STEP_CREATE);
}

TEST(only_an_offer_can_open_a_round)
{
    for (int type = 0; type < 8; type++) {
        struct cm_handshake handshake = {0};
        assert_int_equal(cm_handshake_receive(&handshake, (enum cm_message_type)type),
                         type == CM_MSG_OFFER ? CM_VALID : CM_INVALID);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(simultaneous_connects_refusals_and_reconnects_leave_one_connection),
        cmocka_unit_test(an_offer_waits_for_a_client_that_does_not_answer),
        cmocka_unit_test(only_an_offer_can_open_a_round),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
