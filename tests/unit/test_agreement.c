/* The ranks of a job agree on its survivors, over a simulated network, in seeded schedules. A rank
 * may die at any step, and the messages that it has sent may then be lost from any point on. */
#include "subjob/agreement.h"
#include "unit.h"

enum { RANKS = 9, SET_SIZE = 2, QUEUED_MAX = 4 };

struct queue {
    struct {
        enum agreement_message message;
        uint8_t set[SET_SIZE];
    } messages[QUEUED_MAX];
    int written, read;
};

static struct rank {
    struct agreement agreement;
    int steps, dies_at; /* before that step; -1 for never */
    bool is_dead, has_decided;
    uint8_t sets[2 * SET_SIZE], accepted[SET_SIZE];
    struct queue from[RANKS];
} ranks[RANKS];
static int size;
static long takeovers;

static void kill_rank(int rank)
{
    ranks[rank].is_dead = true;
    for (int other = 0; other < size; other++) {
        struct queue *queue = &ranks[other].from[rank];
        queue->written -= (int)below((size_t)(queue->written - queue->read) + 1);
    }
}

static bool is_gone(int rank)
{
    return ranks[rank].is_dead || ranks[rank].has_decided;
}

static void send_message(int rank, struct agreement *agreement)
{
    struct queue *queue = &ranks[agreement->other].from[rank];

    if (ranks[agreement->other].is_dead && below(2)) {
        agreement_other_is_gone(agreement);
        return;
    }
    EXPECT(queue->written < QUEUED_MAX);
    queue->messages[queue->written].message = agreement->message;
    memcpy(queue->messages[queue->written++].set, agreement->proposal, rank_set_size(size));
    agreement_advance(agreement);
}

static bool receive_message(int rank, struct agreement *agreement)
{
    struct queue *queue = &ranks[rank].from[agreement->other];

    if (queue->read == queue->written) {
        if (!is_gone(agreement->other))
            return false;
        agreement_other_is_gone(agreement);
        return true;
    }
    EXPECT(queue->messages[queue->read].message == agreement->message);
    if (agreement->message == AGREE_PROPOSE)
        memcpy(agreement->proposal, queue->messages[queue->read].set, rank_set_size(size));
    queue->read++;
    agreement_advance(agreement);
    return true;
}

/* Every living member must be ready for this rank's first message in the new job. */
static void decide(struct rank *own)
{
    own->has_decided = true;
    takeovers += own->agreement.coordinator > 0;
    for (int rank = 0; rank < size; rank++)
        if (!ranks[rank].is_dead || ranks[rank].has_decided) {
            EXPECT(rank_set_has(own->agreement.proposal, rank));
            EXPECT(memcmp(ranks[rank].accepted, own->agreement.proposal, rank_set_size(size)) == 0);
        }
    for (int rank = 0; rank < size; rank++)
        EXPECT(ranks[rank].dies_at != 0 || !rank_set_has(own->agreement.proposal, rank));
}

/* Returns whether the rank could do anything. */
static bool step(int rank)
{
    struct rank *own = &ranks[rank];
    struct agreement *agreement = &own->agreement;

    if (is_gone(rank))
        return false;
    if (own->steps == own->dies_at) {
        kill_rank(rank);
    } else if (agreement->action == AGREEMENT_SEND) {
        send_message(rank, agreement);
    } else if (agreement->action == AGREEMENT_ACCEPT) {
        memcpy(own->accepted, agreement->proposal, rank_set_size(size));
        agreement_advance(agreement);
    } else if (agreement->action == AGREEMENT_DECIDE) {
        decide(own);
    } else if (!receive_message(rank, agreement)) {
        return false;
    }
    own->steps++;
    return true;
}

static void start(int count)
{
    size = count;
    memset(ranks, 0, sizeof ranks);
    for (int rank = 0; rank < size; rank++) {
        ranks[rank].dies_at = -1;
        agreement_start(&ranks[rank].agreement, rank, size, ranks[rank].sets);
    }
}

static void run(void)
{
    for (bool has_moved = true; has_moved;) {
        int first = (int)below((size_t)size);
        has_moved = false;
        for (int i = 0; i < size && !has_moved; i++)
            has_moved = step((first + i) % size);
    }
    for (int rank = 0; rank < size; rank++)
        EXPECT(is_gone(rank));
}

static int steps_of_a_coordinator(int count)
{
    return 4 * (count - 1) + 2;
}

static void every_pair_of_deaths(void)
{
    enum { COUNT = 4 };
    int steps = steps_of_a_coordinator(COUNT) + 1;

    for (int first = 0; first < COUNT * steps; first++)
        for (int second = first; second < COUNT * steps; second++) {
            start(COUNT);
            ranks[second / steps].dies_at = second % steps;
            ranks[first / steps].dies_at = first % steps;
            run();
        }
}

static void many_deaths(void)
{
    start(1 + (int)below(RANKS));
    for (int rank = 0; rank < size; rank++)
        if (below(3))
            ranks[rank].dies_at = (int)below((size_t)steps_of_a_coordinator(size));
    run();
}

TEST(all_agree_when_one_or_two_die_at_any_step)
{
    for_seeds(20, every_pair_of_deaths);
}

TEST(all_agree_when_many_die)
{
    takeovers = 0;
    for_seeds(20000, many_deaths);
    assert_true(getenv("SEED") || takeovers > 5000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(all_agree_when_one_or_two_die_at_any_step),
                                       cmocka_unit_test(all_agree_when_many_die)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
