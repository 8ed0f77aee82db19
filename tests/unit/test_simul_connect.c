/* Two ranks connect through the real handshake and simul_connect, over a simulated network, in
 * seeded random schedules: simultaneous dials, several addresses at once, dropped callers, replayed
 * hellos and deaths. */
#include "net/handshake.h"
#include "peer/simul_connect.h"
#include "unit.h"
#include "util/codec.h"

enum { SOCKETS_MAX = 512, STEPS_MAX = 100000, MISHAPS_MAX = 6 };

/* One end of a connection. Sockets 2i and 2i + 1 are a pair; the even one dialled. */
struct socket {
    enum { CLOSED, SHAKING, LINKED, STRANGER } state;
    int rank;
    struct handshake handshake;
    uint8_t input[2 * GREETING_SIZE];
    size_t read, written;
};

struct rank {
    struct identity identity;
    struct simul_connect connect;
    bool dial_due, connected, failed, dead;
    int chosen;
};

static struct socket sockets[SOCKETS_MAX];
static struct rank ranks[2];
static int socket_count, mishaps;
static struct {
    int simultaneous, connections, failures;
} seen;

static void write_to(int from, const void *bytes, size_t size)
{
    struct socket *to = &sockets[from ^ 1];

    EXPECT(to->written + size <= sizeof to->input);
    memcpy(to->input + to->written, bytes, size);
    to->written += size;
}

static bool is_dial_of(int i, int rank)
{
    return i % 2 == 0 && sockets[i].rank == rank && sockets[i].state == SHAKING;
}

static void close_all(int rank)
{
    for (int i = 0; i < socket_count; i++)
        if (sockets[i].rank == rank)
            sockets[i].state = CLOSED;
    ranks[rank].dial_due = false;
}

static void act(int rank, int link, unsigned actions)
{
    struct rank *self = &ranks[rank];

    for (int i = 0; i < socket_count; i++) {
        bool loses = actions & SIMUL_CHOOSE && sockets[i].rank == rank &&
                     sockets[i].state == LINKED && i != link;
        if (loses || (actions & SIMUL_STOP_DIAL && is_dial_of(i, rank)) ||
            (actions & SIMUL_DROP && i == link))
            sockets[i].state = CLOSED;
    }
    self->dial_due &= !(actions & SIMUL_STOP_DIAL);
    if (actions & SIMUL_CHOOSE)
        self->chosen = link;
    if (actions & SIMUL_SEND_FIRST)
        write_to(link, "P", 1);
    if (actions & SIMUL_DIAL) {
        EXPECT(!self->dial_due);
        self->dial_due = true;
    }
    if (actions & SIMUL_FAIL) {
        self->failed = true;
        simul_connect_end(&self->connect);
        close_all(rank);
    }
}

static void fresh_nonce(uint8_t nonce[NONCE_SIZE])
{
    for (int i = 0; i < NONCE_SIZE; i++)
        nonce[i] = (uint8_t)below(256);
}

static int open_pair(int from)
{
    int i = socket_count;

    EXPECT((socket_count += 2) <= SOCKETS_MAX);
    sockets[i] = (struct socket){.state = SHAKING, .rank = from};
    sockets[i + 1] = (struct socket){.state = ranks[!from].dead ? CLOSED : SHAKING, .rank = !from};
    handshake_accept(&sockets[i + 1].handshake, &ranks[!from].identity, false);
    return i;
}

static void dial(int rank)
{
    uint8_t nonce[NONCE_SIZE];

    ranks[rank].dial_due = false;
    seen.simultaneous += ranks[!rank].connect.dialing && !ranks[!rank].dial_due;
    for (size_t addresses = 1 + below(3); addresses; addresses--) {
        int i = open_pair(rank);
        fresh_nonce(nonce);
        handshake_dial(&sockets[i].handshake, &ranks[rank].identity, !rank, (struct purpose){0},
                       false, nonce);
        write_to(i, sockets[i].handshake.output, GREETING_SIZE);
    }
}

static void lose(int i)
{
    struct socket *socket = &sockets[i];
    int rank = socket->rank;
    bool was_dial = is_dial_of(i, rank), was_link = socket->state == LINKED, racing = false;

    socket->state = CLOSED;
    for (int j = 0; j < socket_count; j++)
        racing |= is_dial_of(j, rank);
    if (was_link)
        act(rank, i, simul_connect_link_down(&ranks[rank].connect));
    else if (was_dial && !racing)
        act(rank, i, simul_connect_dial_failed(&ranks[rank].connect, ranks[!rank].dead));
}

static void read_handshake(int i)
{
    struct socket *socket = &sockets[i];
    struct handshake *handshake = &socket->handshake;
    size_t size = min_size(socket->written - socket->read, handshake_wants(handshake));
    uint8_t nonce[NONCE_SIZE];

    size = below(4) ? size : 1 + below(size);
    handshake_input(handshake, socket->input + socket->read, size);
    socket->read += size;
    fresh_nonce(nonce);
    if (handshake->state == HANDSHAKE_AWAITS_ANSWER)
        handshake_answer(handshake, ranks[socket->rank].failed ? HELLO_GAVE_UP : HELLO_ACCEPTED, 0,
                         nonce);
    if (handshake->output_size)
        write_to(i, handshake->output, handshake->output_size);
    if (handshake->state == HANDSHAKE_REFUSED) {
        lose(i);
    } else if (handshake->state == HANDSHAKE_DONE) {
        EXPECT(sockets[i ^ 1].state != STRANGER);
        socket->state = LINKED;
        act(socket->rank, i, simul_connect_link_up(&ranks[socket->rank].connect));
    }
}

/* On the link the ranks say P, A and C in turn, as they do to choose a transport. */
static void read_link(int i)
{
    struct socket *socket = &sockets[i];
    struct rank *self = &ranks[socket->rank];
    uint8_t word = socket->input[socket->read++];

    act(socket->rank, i, simul_connect_frame_came(&self->connect));
    EXPECT(self->chosen == i && !self->connected);
    if (word != 'C')
        write_to(i, word == 'P' ? "A" : "C", 1);
    self->connected = word != 'P';
}

static bool is_readable(int i)
{
    return (sockets[i].state == SHAKING || sockets[i].state == LINKED) &&
           (sockets[i].read < sockets[i].written || sockets[i ^ 1].state == CLOSED);
}

static void read_socket(int i)
{
    if (sockets[i].read == sockets[i].written)
        lose(i);
    else if (sockets[i].state == SHAKING)
        read_handshake(i);
    else
        read_link(i);
}

static void replay(int recorded)
{
    int i = open_pair(sockets[recorded].rank);

    sockets[i].state = STRANGER;
    sockets[i].rank = -1;
    write_to(i, sockets[recorded].handshake.transcript, GREETING_SIZE);
    write_to(i, sockets[recorded].handshake.transcript + 2 * GREETING_SIZE, SIGNATURE_SIZE);
}

static void mishap(bool may_die)
{
    int i = (int)below((size_t)socket_count), rank = (int)below(2);

    mishaps++;
    if (may_die && !ranks[0].dead && !ranks[1].dead && below(3) == 0) {
        ranks[rank].dead = true;
        close_all(rank);
    } else if (i % 2 && sockets[i].state == SHAKING) {
        lose(i); /* a full listener drops a caller */
    } else if (i % 2 == 0 && sockets[i].rank >= 0) {
        replay(i);
    }
}

/* Returns false when nothing more can happen. */
static bool step(bool wants[2])
{
    int choices[SOCKETS_MAX + 2], count = 0;

    for (int rank = 0; rank < 2; rank++)
        if (!ranks[rank].dead && (wants[rank] || ranks[rank].dial_due))
            choices[count++] = -1 - rank;
    for (int i = 0; i < socket_count; i++)
        if (is_readable(i))
            choices[count++] = i;
    if (count == 0)
        return false;
    int choice = choices[below((size_t)count)], rank = -1 - choice;
    if (choice >= 0) {
        read_socket(choice);
    } else if (ranks[rank].dial_due) {
        dial(rank);
    } else {
        wants[rank] = below(4) == 0; /* several operations may name the rank */
        act(rank, -1, simul_connect_want(&ranks[rank].connect));
    }
    return true;
}

static void check_outcome(void)
{
    int links = 0;

    for (int i = 0; i < socket_count; i++)
        links += sockets[i].state == LINKED;
    if (ranks[0].dead || ranks[1].dead) {
        const struct rank *survivor = &ranks[ranks[0].dead];
        EXPECT(links == 0);
        EXPECT(survivor->failed || (!survivor->connect.wanted && !survivor->connected));
        seen.failures += survivor->failed;
        return;
    }
    EXPECT(ranks[0].connected && ranks[1].connected && !ranks[0].failed && !ranks[1].failed);
    EXPECT(links == 2 && ranks[0].chosen == (ranks[1].chosen ^ 1));
    seen.connections++;
}

static void schedule(void)
{
    size_t who = 1 + below(3);
    bool wants[2] = {who & 1, who & 2}, may_die = below(2);

    socket_count = mishaps = 0;
    for (int rank = 0; rank < 2; rank++)
        ranks[rank] =
            (struct rank){.identity = {.key = {9}, .rank = rank}, .connect.is_lower = rank == 0};
    for (int steps = 0;
         step(wants) || (mishaps < MISHAPS_MAX && socket_count && (mishap(may_die), true));
         steps++) {
        EXPECT(steps < STEPS_MAX);
        if (mishaps < MISHAPS_MAX && socket_count && below(8) == 0)
            mishap(may_die);
    }
    check_outcome();
}

TEST(one_link_survives_and_nobody_waits_for_the_dead)
{
    for_seeds(20000, schedule);
    if (!getenv("SEED"))
        assert_true(seen.simultaneous > 1000 && seen.connections > 1000 && seen.failures > 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_link_survives_and_nobody_waits_for_the_dead)};

    return secret_init() < 0 || cmocka_run_group_tests(tests, NULL, NULL);
}
