/* Plays out the schedules of all members, for more members and hosts than a real test can have. */
#include "coll/schedule.h"

#include "unit.h"

enum { MEMBERS_MAX = 64 };

/* A block's value is the set of members whose inputs it holds. */
struct member {
    struct topology topology;
    const struct schedule *schedule;
    int at;
    bool has_sent, has_received;
    uint64_t result[MEMBERS_MAX], outgoing[MEMBERS_MAX];
};

static struct member members[MEMBERS_MAX];
static uint64_t keys[MEMBERS_MAX];
static int count;

/* What a step sends is what the member had when it began. */
static void begin_step(int index)
{
    struct member *member = &members[index];

    if (member->at == member->schedule->count)
        return;
    const struct step *step = &member->schedule->steps[member->at];
    member->has_sent = step->to == NO_MEMBER;
    member->has_received = step->from == NO_MEMBER;
    for (int block = 0; block < member->schedule->blocks; block++)
        member->outgoing[block] = step->sends_input ? UINT64_C(1) << index : member->result[block];
}

static void receive(int index, const struct step *step, const uint64_t *blocks)
{
    uint64_t *result = members[index].result;

    for (int i = step->received.first; i < step->received.first + step->received.count; i++) {
        uint64_t own = step->combines_input ? UINT64_C(1) << index : result[i];
        EXPECT(!step->combines || !(own & blocks[i])); /* nobody counts twice */
        result[i] = step->combines ? own | blocks[i] : blocks[i];
    }
}

/* A send ends only when its receive is posted, as a large one does. Returns whether any moved. */
static bool try_step(int index)
{
    struct member *member = &members[index];

    if (member->at == member->schedule->count)
        return false;
    if (member->has_sent && member->has_received) {
        member->at++;
        begin_step(index);
        return true;
    }
    const struct step *step = &member->schedule->steps[member->at];
    struct member *other = member->has_sent ? NULL : &members[step->to];
    if (!other || other->at == other->schedule->count || other->has_received)
        return false;
    const struct step *theirs = &other->schedule->steps[other->at];
    if (theirs->from != index)
        return false;
    EXPECT(step->sent.first == theirs->received.first &&
           step->sent.count == theirs->received.count);
    EXPECT(step->is_to_this_host == (keys[index] == keys[step->to]));
    EXPECT(step->is_to_this_host == theirs->is_from_this_host);
    receive(step->to, theirs, member->outgoing);
    return member->has_sent = other->has_received = true;
}

static void play(enum schedule_kind kind)
{
    for (int i = 0; i < count; i++) {
        members[i].schedule = topology_schedule(&members[i].topology, kind);
        members[i].at = 0;
        memset(members[i].result, 0, sizeof members[i].result);
        begin_step(i);
    }
    for (bool moved = true; moved;) {
        moved = false;
        for (int i = 0; i < count; i++)
            moved |= try_step(i);
    }
    for (int i = 0; i < count; i++) {
        EXPECT(members[i].at == members[i].schedule->count);
        for (int block = 0; block < members[i].schedule->blocks; block++)
            EXPECT((kind == SCATTERING && block != i) ||
                   members[i].result[block] == UINT64_MAX >> (MEMBERS_MAX - count));
    }
}

static void play_random_placement(void)
{
    count = 2 + (int)below(MEMBERS_MAX - 1);
    size_t hosts = 1 + below((size_t)count * 2) * below(4) / 3;
    for (int i = 0; i < count; i++)
        keys[i] = below(hosts);
    for (int i = 0; i < count; i++)
        EXPECT(topology_open(&members[i].topology, keys, count, i) == 0);
    for (enum schedule_kind kind = 0; kind < SCHEDULE_KINDS; kind++)
        play(kind);
    for (int i = 0; i < count; i++)
        topology_close(&members[i].topology);
}

TEST(every_member_gets_each_input_once_and_none_waits_for_ever)
{
    for_seeds(150, play_random_placement);
}

TEST(the_order_depends_on_who_shares_a_host_and_not_on_its_key)
{
    struct topology one, other;

    EXPECT(topology_open(&one, (uint64_t[]){1, 2, 3, 1, 2}, 5, 0) == 0);
    EXPECT(topology_open(&other, (uint64_t[]){9, 4, 6, 9, 4}, 5, 0) == 0);
    assert_memory_equal(one.order, ((int[]){0, 3, 1, 4, 2}), 5 * sizeof(int));
    assert_memory_equal(one.order, other.order, 5 * sizeof(int));
    topology_close(&one);
    topology_close(&other);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_member_gets_each_input_once_and_none_waits_for_ever),
        cmocka_unit_test(the_order_depends_on_who_shares_a_host_and_not_on_its_key),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
