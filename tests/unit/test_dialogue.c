/* Two ends of the connection managers' handshake, under random schedules. */
#include "cm/dialogue.h"
#include "unit.h"

enum { IN_FLIGHT_MAX = 4096 };

struct end {
    struct dialogue dialogue;
    bool spoke;
    int round;  /* counts the rounds that the other end has heard of, or will */
    int builds; /* less releases */
    struct {
        enum word word;
        int round;
    } inbox[IN_FLIGHT_MAX];
    int first, count;
};

static struct end ends[2];

static void say(int me, enum word word)
{
    struct end *other = &ends[!me];

    EXPECT(other->count < IN_FLIGHT_MAX);
    other->inbox[other->count].word = word;
    other->inbox[other->count++].round = ends[me].round;
}

static void end_round(int me)
{
    struct end *end = &ends[me];

    end->builds -= end->dialogue.step >= STEP_BUILD;
    if (dialogue_end(&end->dialogue, end->spoke)) {
        say(me, WORD_CLOSE);
        end->round++;
    }
    end->spoke = false;
}

static void take_steps(int me, bool may_refuse)
{
    struct end *end = &ends[me], *other = &ends[!me];

    for (enum step step; (step = dialogue_next(&end->dialogue, true));) {
        end->builds += step == STEP_BUILD;
        EXPECT(end->builds <= 1);
        if (may_refuse && below(20) == 0) {
            end_round(me);
        } else if (step == STEP_OFFER || step == STEP_HELLO || step == STEP_READY) {
            end->spoke = true;
            say(me, step == STEP_OFFER ? WORD_OFFER : step == STEP_HELLO ? WORD_HELLO : WORD_READY);
        } else if (step == STEP_CONNECTED) { /* the other end can receive, or has since closed */
            EXPECT(other->round > end->round || other->dialogue.step >= STEP_READY);
        }
    }
}

static void hear(int me)
{
    struct end *end = &ends[me];

    if (end->first == end->count)
        return;
    enum word word = end->inbox[end->first].word;
    int round = end->inbox[end->first++].round;
    enum heard_as heard = dialogue_hear(&end->dialogue, word);
    EXPECT(heard == (round == end->round ? HEARD_NEWS : HEARD_STALE));
    if (heard == HEARD_NEWS && word == WORD_CLOSE)
        end_round(me);
}

static void act(int me, size_t action, bool may_refuse)
{
    struct dialogue *dialogue = &ends[me].dialogue;

    if (action == 0)
        dialogue->built = dialogue->step >= STEP_BUILD;
    else if (action == 1)
        dialogue->linked = dialogue->step >= STEP_LINK;
    else if (action == 2 && dialogue->step >= STEP_BUILD)
        say(me, WORD_NOTE);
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
            ends[me].dialogue.wanted = true;
        if (below(25) == 0)
            end_round(me);
        act(me, below(6), true);
    }
    settle();
    EXPECT(ends[0].dialogue.step == ends[1].dialogue.step);
    EXPECT(!ends[0].dialogue.echoes_due && !ends[1].dialogue.echoes_due);
    for (int me = 0, who = 1 + (int)below(3); me < 2; me++)
        ends[me].dialogue.wanted = who >> me & 1;
    settle();
    for (int me = 0; me < 2; me++)
        EXPECT(ends[me].dialogue.step == STEP_CONNECTED && ends[me].builds == 1);
}

TEST(crossings_refusals_and_reconnects_leave_one_connection)
{
    for_seeds(5000, stormy_then_calm);
}

TEST(an_offer_waits_for_a_client_that_does_not_answer)
{
    struct dialogue dialogue = {0};

    assert_int_equal(dialogue_hear(&dialogue, WORD_OFFER), HEARD_NEWS);
    assert_int_equal(dialogue_next(&dialogue, false), STEP_NONE);
    dialogue.wanted = true;
    assert_int_equal(dialogue_next(&dialogue, false), STEP_OFFER);
    assert_int_equal(dialogue_next(&dialogue, false), STEP_BUILD);
}

TEST(only_an_offer_can_open_a_round)
{
    for (int word = 0; word < 8; word++) {
        struct dialogue dialogue = {0};
        assert_int_equal(dialogue_hear(&dialogue, (enum word)word),
                         word == WORD_OFFER ? HEARD_NEWS : HEARD_JUNK);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(crossings_refusals_and_reconnects_leave_one_connection),
        cmocka_unit_test(an_offer_waits_for_a_client_that_does_not_answer),
        cmocka_unit_test(only_an_offer_can_open_a_round),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
