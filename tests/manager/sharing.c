/* Clients whose ranks share ports, and so under XRC share QPs. */
#include "manager/client.h"

static void greet_the_living(struct client *client, int dead)
{
    for (int rank = 0; rank < ranks; rank++)
        if (rank != me && rank != dead)
            client_greet(client, rank);
}

static void meet_all(struct client *client)
{
    client_begin(client);
    client_connect_to_all(client);
    greet_the_living(client, -1);
    hold("connected");
}

static int first_disconnected(const struct client *client)
{
    for (int rank = 0; rank < ranks; rank++)
        if (client->contacts[rank].disconnected)
            return rank;
    return -1;
}

/* The test kills a rank of its choice. The others go on with the connections that they have. */
CASE(outlive_any_rank, .start = JOINED, .parts = true)
{
    struct client client = {"outlive", .lanes = 2};

    meet_all(&client);
    SERVE_UNTIL(first_disconnected(&client) >= 0);
    int dead = first_disconnected(&client);
    greet_the_living(&client, dead);
    for (int rank = 0; rank < ranks; rank++) {
        EQUAL(client.contacts[rank].prepared, rank != me);
        EQUAL(client.contacts[rank].disconnected, rank == dead);
    }
    hold("survived");
    client_close(&client);
}

/* Rank 0 makes no call meanwhile, so it has not heard of the death. */
static void send_to_the_dead(struct client *client, int dead)
{
    if (me == dead) {
        await_mark("quiet");
        die();
    }
    if (me == 0) {
        mark("quiet");
        await_mark("died");
        client_send(client, dead);
        await_mark("failed");
    }
}

/* The first argument is the lowest rank of the second host. Rank 0's QP to that host fails: it is
 * "broken" by the test, or by a send to that rank when it is "dead". */
CASE(lose_a_shared_qp, .start = JOINED, .parts = true)
{
    struct client client = {"lose", .lanes = 2};
    int far = (int)number_argument(0), dead = strcmp(arguments[1], "dead") == 0 ? far : -1;

    meet_all(&client);
    if (dead >= 0)
        send_to_the_dead(&client, dead);
    for (int rank = 0; rank < ranks; rank++) {
        const struct contact *contact = &client.contacts[rank];
        bool is_cut = (me == 0 && rank >= far) || (rank == 0 && me >= far);
        if (rank == me || rank == dead)
            continue;
        check_context("rank %d", rank);
        if (is_cut) {
            SERVE_UNTIL(contact->disconnected);
            EQUAL(contact->error, -ECONNRESET);
            CONTAINS(contact->why, "XRC QP");
            OK(client_connect(&client, rank));
        }
        client_greet(&client, rank);
        EQUAL(contact->disconnected, is_cut);
    }
    hold("recovered");
    client_close(&client);
}
