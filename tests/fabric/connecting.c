/* Connections that work. */
#include <arpa/inet.h>
#include <pthread.h>

#include "fabric/client.h"

static void finish_together(void)
{
    OK(wu_barrier(job));
    client_close();
}

/* All ask for all at once, so every pair crosses. With "source", completions name the senders. */
CASE(greet_all, .start = JOINED)
{
    wu_request *requests[RANKS_MAX];
    int count = 0;

    client_init();
    client.hints->caps |= arguments[0] ? FI_SOURCE : 0;
    OK(client_try_to_open());
    for (int rank = 0; rank < ranks; rank++)
        if (rank != me)
            OK(wu_fabric_connect(client.fabric, rank, &requests[count++]));
    finish_all(requests, (size_t)count);
    for (int step = 1; step < ranks; step++)
        send_greeting((me + step) % ranks);
    for (int step = 1; step < ranks; step++) {
        int rank = (me + step) % ranks;
        await_count(&client.of[rank].greetings, 1);
        EQUAL(client.of[rank].connections, 1);
        SAME_TEXT(wu_fabric_info(client.fabric, rank, "state"), "connected");
        SAME_TEXT(wu_fabric_info(client.fabric, rank, "method"), getenv("WIREUP_PROVIDER"));
        EQUAL(wu_fabric_rank(client.fabric, wu_fabric_route(client.fabric, rank)->address),
              client.is_msg ? -ENOENT : rank);
    }
    EQUAL(client.binds, client.is_msg ? ranks - 1 : 1);
    EQUAL(wu_fabric_rank(client.fabric, 1000), -ENOENT);
    finish_together();
}

/* Rank 1 asks before rank 0 has a client, and rank 0 never asks. Later they swap roles. */
CASE(one_asks_early_and_they_connect_again, .ranks = 2, .start = JOINED)
{
    wu_request *request;

    if (me == 0)
        serve_until_mark("asked");
    client_open();
    if (me == 1) {
        OK(wu_fabric_connect(client.fabric, 0, &request));
        EQUAL(wu_wait(&request, NULL, A_WHILE_MS), -ETIMEDOUT);
        CHECK(!wu_fabric_route(client.fabric, 0));
        mark("asked");
        OK(finish(&request));
    }
    for (int round = 1; round <= 3; round++) {
        await_count(&client.of[1 - me].connections, round);
        swap_greetings(1 - me, round);
        OK(wu_barrier(job));
        if (me == round % 2)
            wu_fabric_disconnect(client.fabric, 1 - me);
        await_count(&client.of[1 - me].disconnections, round);
        EQUAL(client.of[1 - me].error, -ECONNRESET);
        CONTAINS(client.of[1 - me].why, round % 2 ? "rank 1 disconnected" : "rank 0 disconnected");
        CHECK(!wu_fabric_route(client.fabric, 1 - me));
        OK(wu_barrier(job));
        if (round < 3 && me != round % 2)
            OK(connect_to(1 - me));
    }
    finish_together();
}

CASE(a_client_and_the_transport_work_side_by_side, .ranks = 2)
{
    client_open();
    OK(connect_to(1 - me));
    talk_with(1 - me);
    swap_greetings(1 - me, 1);
    SAME_TEXT(wu_peer_info(job, 1 - me, "transport"), "fabric");
    finish_together();
}

/* The rank in the argument has a MSG endpoint to each other, and says where each starts. */
CASE(report_sources, .start = JOINED, .parts = true)
{
    int hub = (int)number_argument(0);

    client_open();
    for (int rank = 0; rank < ranks; rank++) {
        if (rank == me || (me != hub && rank != hub))
            continue;
        struct sockaddr_in name;
        size_t size = sizeof name;
        OK(connect_to(rank));
        swap_greetings(rank, 1);
        OK(fi_getname(&wu_fabric_route(client.fabric, rank)->endpoint->fid, &name, &size));
        printf("to %d from %s on %s\n", rank, inet_ntoa(name.sin_addr),
               wu_fabric_info(client.fabric, rank, "device"));
        swap_payloads(rank, 1, 0);
    }
    client_close();
}

static pthread_t main_thread;
static _Atomic bool prepared_by_another_thread;

static int note_thread(const char *callback, int rank)
{
    if (strcmp(callback, "prepare") == 0 && !pthread_equal(pthread_self(), main_thread)) {
        EQUAL(wu_fabric_route(client.fabric, rank)->info->domain_attr->threading, FI_THREAD_SAFE);
        prepared_by_another_thread = true;
    }
    return 0;
}

CASE(callbacks_run_on_the_progress_thread, .ranks = 2, .setting = "progress=thread")
{
    main_thread = pthread_self();
    client_init();
    client.hints->domain_attr->threading = FI_THREAD_DOMAIN;
    client.meddle = note_thread;
    OK(client_try_to_open());
    if (me == 0) {
        await_mark("opened");
        OK(connect_to(1));
        mark("accepted");
    } else {
        mark("opened");
        await_mark("accepted");
        CHECK(prepared_by_another_thread);
    }
    finish_together();
}
