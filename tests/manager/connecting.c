/* Clients of the manager that connect, talk and part. */
#include "manager/client.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/timerfd.h>

static void greet_and_report(struct client *client)
{
    for (int rank = 0; rank < ranks; rank++)
        if (rank != me) {
            client_greet(client, rank);
            client_report(client, rank);
            EQUAL(client->contacts[rank].prepared, 1);
        }
}

static void close_together(struct client *client)
{
    OK(wu_barrier(job));
    client_close(client);
}

static void greet_with(struct client *client)
{
    client_begin(client);
    client_connect_to_all(client);
    greet_and_report(client);
    close_together(client);
}

/* An argument is a setting for the client alone. */
CASE(greet, .start = JOINED)
{
    greet_with(&(struct client){"greet", 2, .setting = arguments[0]});
}

CASE(greet_with_datagrams, .start = JOINED)
{
    greet_with(&(struct client){"greet", 2, .datagrams = true});
}

/* The job's own messages use the same device. */
CASE(greet_and_talk, .start = JOINED)
{
    greet_with(&(struct client){"greet", 1, .setting = NULL});
    for (int rank = 0; rank < ranks; rank++)
        if (rank != me) {
            swap_payloads(rank, 1, 8);
            swap_payloads(rank, 2, 300000);
        }
}

static int ask_for_less(struct client *client, int rank, wu_lane_attr *attr)
{
    (void)client, (void)rank;
    attr->mtu = me == 0 ? IBV_MTU_512 : IBV_MTU_2048;
    attr->traffic_class = 104;
    return 0;
}

CASE(greet_with_own_attributes, .start = JOINED)
{
    greet_with(&(struct client){"greet", 1, .describing = ask_for_less});
}

CASE(two_clients_beside_the_transport)
{
    struct client narrow = {"narrow", .lanes = 1}, wide = {"wide", .lanes = 3};

    /* Clients are known by name, not by the order in which they open. */
    client_begin(me % 2 ? &narrow : &wide);
    client_begin(me % 2 ? &wide : &narrow);
    client_connect_to_all(&narrow);
    client_connect_to_all(&wide);
    greet_and_report(&narrow);
    greet_and_report(&wide);
    close_together(&narrow);
    for (int rank = 0; rank < ranks; rank++)
        if (rank != me) {
            client_greet(&wide, rank);
            swap_payloads(rank, 1, 300000);
            EQUAL(wide.contacts[rank].disconnected, 0);
        }
    close_together(&wide);
}

/* Once both have what they came for, one rank disconnects or both do. */
static void part(struct client *client, bool disconnects)
{
    OK(wu_barrier(job));
    if (disconnects)
        wu_cm_disconnect(client->cm, 1 - me);
    SERVE_UNTIL(!client->contacts[1 - me].up);
    CHECK(!wu_cm_lane(client->cm, 1 - me, 0));
    OK(wu_barrier(job));
}

static bool is_the_channel(int fd)
{
    return fcntl(fd, F_GETSIG) == SIGURG;
}

static bool is_lasting(int fd)
{
    return is_open(fd) && !is_the_channel(fd) && timerfd_gettime(fd, &(struct itimerspec){0}) < 0;
}

/* The job makes its one timer when it first needs it, and holds a copy of the client's channel from
 * a sleep until the next event. The signal, which is never sent, is a label that copies share. */
static int count_lasting_descriptors(const struct client *client)
{
    OK(fcntl(client->channel->fd, F_SETSIG, SIGURG));
    CHECK(count_descriptors(is_the_channel) <= 2);
    return count_descriptors(is_lasting);
}

/* The argument is how many times. Neither makes a call between the marks and its connect, so
 * neither has heard of the other's. */
CASE(dial_at_once, .ranks = 2, .start = JOINED)
{
    struct client client = {"cross", .lanes = 2};
    int rounds = (int)number_argument(0), descriptors = 0;

    client_begin(&client);
    OK(wu_barrier(job));
    for (int round = 1; round <= rounds; round++) {
        wu_request *request;
        check_context("round %d", round);
        mark(numbered(me ? "odd" : "even", round));
        await_mark(numbered(me ? "even" : "odd", round));
        OK(wu_cm_connect(client.cm, 1 - me, &request));
        OK(finish(&request));
        client_greet(&client, 1 - me);
        EQUAL(client.contacts[1 - me].prepared, round);
        if (round == rounds)
            hold("connected");
        part(&client, round % 3 != me);
        EQUAL(client.contacts[1 - me].disconnected, round);
        if (round == 1)
            descriptors = count_lasting_descriptors(&client);
    }
    EQUAL(count_lasting_descriptors(&client), descriptors);
    hold("parted");
    close_together(&client);
}

static int (*post_send)(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);

static int post_unless_empty(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
    return wr->num_sge ? post_send(qp, wr, bad) : 0;
}

/* Makes a mutant of the manager, whose only empty work request is iWARP's first message. */
static void take_the_first_message_out(struct ibv_context *context)
{
    post_send = context->ops.post_send;
    context->ops.post_send = post_unless_empty;
}

/* The arguments are the rank that connects, the rank that sends from inside `connected`, how many
 * times, and optionally "mutant". The other sends only its answer, and has posted one receive. */
CASE(send_first, .ranks = 2, .start = JOINED)
{
    bool sends = me == number_argument(1);
    struct client client = {"eager", 1, .on_connected = sends ? client_send : NULL};
    int other = 1 - me;

    client_begin(&client);
    if (arguments[3])
        take_the_first_message_out(wu_cm_context(client.cm));
    for (int round = 1; round <= number_argument(2); round++) {
        check_context("round %d", round);
        if (me == number_argument(0))
            OK(client_connect(&client, other));
        const struct contact *contact = &client.contacts[other];
        SERVE_UNTIL(contact->up || contact->disconnected == round);
        client_await_notes(&client, other);
        if (!sends)
            client_send(&client, other);
        part(&client, me == 0);
    }
    close_together(&client);
}

CASE(a_rank_that_asks_too_soon_waits, .ranks = 2, .start = JOINED)
{
    struct client client = {"late", .lanes = 1};
    static const char *const stages[] = {"opening", "starting"};
    wu_request *request = NULL;

    if (me == 0) {
        client_begin(&client);
        OK(wu_cm_connect(client.cm, 1, &request));
    }
    for (size_t i = 0; i < COUNT(stages); i++) {
        if (me == 0) {
            EQUAL(wu_wait(&request, NULL, (int)number_argument(0)), -ETIMEDOUT);
            SAME_TEXT(wu_cm_info(client.cm, 1, "state"), "connecting");
            mark(stages[i]);
        } else {
            serve_until_mark(stages[i]);
            (i ? client_start : client_open)(&client);
        }
    }
    OK(finish(&request));
    client_greet(&client, 1 - me);
    OK(client_connect(&client, 1 - me)); /* a connection that exists is no error */
    EQUAL(client.contacts[1 - me].prepared, 1);
    close_together(&client);
}

static void stop_or_die(void)
{
    printf("stopping\n");
    raise(strcmp(arguments[0], "die") == 0 ? SIGKILL : SIGSTOP);
}

static int halt_in_describe(struct client *client, int rank, wu_lane_attr *attr)
{
    (void)rank, (void)attr;
    client->describing = NULL;
    stop_or_die();
    return 0;
}

static int halt_in_prepare(struct client *client, int rank)
{
    (void)client, (void)rank;
    stop_or_die();
    return 0;
}

static void halt_in_connected(struct client *client, int rank)
{
    (void)client, (void)rank;
    stop_or_die();
}

/* Steps 0 to 2 are the callbacks. Each later one is one more poll after `prepare`. */
static void reach_step(struct client *client, int other, int step)
{
    if (step == 0)
        client->describing = halt_in_describe;
    if (step == 1)
        client->preparing = halt_in_prepare;
    if (step == 2)
        client->on_connected = halt_in_connected;
    if (step <= 2)
        return;
    while (!client->contacts[other].prepared)
        OK(wu_poll(job, NULL, 0, 0));
    for (int polls = 3; polls < step; polls++) {
        usleep(2 * A_WHILE_MS * 1000);
        OK(wu_poll(job, NULL, 0, 0));
    }
    stop_or_die();
}

/* Ranks work in pairs. In pair N one of them stops or dies at step N of the handshake. The
 * arguments are "stop" or "die", and whether the "lower" or the "higher" rank does it. */
CASE(halt_in_the_handshake, .start = JOINED, .parts = true)
{
    struct client client = {"struck", .lanes = 2};
    int other = me ^ 1;
    wu_request *request;

    client_open(&client);
    OK(wu_connect(job, other, WU_FOREVER));
    swap_payloads(other, 1, 0);
    client_start(&client); /* only now, or the handshake could pass a step inside those calls */
    OK(wu_cm_connect(client.cm, other, &request));
    if (me % 2 == (strcmp(arguments[1], "higher") == 0))
        reach_step(&client, other, me / 2);
    int rc = finish(&request);
    const struct contact *contact = &client.contacts[other];
    if (strcmp(arguments[0], "die") == 0) {
        CHECK(rc == 0 || rc == -ECONNRESET);
        SERVE_UNTIL(contact->disconnected);
        EQUAL(contact->error, -ECONNRESET);
        CHECK(!wu_cm_lane(client.cm, other, 0));
        printf("%s\n", contact->why);
    } else {
        OK(rc);
        client_greet(&client, other);
        swap_payloads(other, 2, 0);
    }
    client_close(&client);
}

/* Rank 1 goes as the argument says: "close", "leave" or "die". Ranks 0 and 2 go on. */
CASE(a_rank_goes, .ranks = 3, .start = JOINED, .parts = true)
{
    struct client client = {"going", .lanes = 2};

    client_begin(&client);
    client_connect_to_all(&client);
    greet_and_report(&client);
    mark(numbered("greeted", me));
    for (int rank = 0; rank < ranks; rank++)
        serve_until_mark(numbered("greeted", rank));
    if (me == 1) {
        if (strcmp(arguments[0], "die") == 0)
            die();
        client_close(&client);
        if (strcmp(arguments[0], "close") == 0)
            serve_until_mark("noticed");
        return;
    }
    SERVE_UNTIL(client.contacts[1].disconnected);
    EQUAL(client.contacts[1].error, -ECONNRESET);
    CONTAINS(client.contacts[1].why, "rank 1");
    CHECK(!wu_cm_lane(client.cm, 1, 0));
    client_greet(&client, 2 - me);
    swap_payloads(2 - me, 1, 0);
    if (me == 0)
        mark("noticed");
    client_close(&client);
}
