/* What comes to the bootstrap server: a request on a connection, a relay's batch, and the reports
 * that the aggregator of `wireup run` gets from each host. Also a referral. */
#include "fuzz.h"

#include "bootstrap/join_relay.h"
#include "bootstrap/run_server.h"
#include "net/framed.h"

#include <unistd.h>

enum { RANKS = 3 };

static bool on_request(struct framed_conn *conn, struct framed_message *message)
{
    struct reader body = reader_on(message->body, message->size);

    (void)conn;
    REQUIRE(body.left <= JOIN_REQUEST_MAX);
    get_join_request(&body);
    return true;
}

static void on_ended(struct framed_conn *conn, enum framed_end why)
{
    (void)why;
    framed_close(conn);
}

static void read_requests(struct poller *poller, struct reader input)
{
    static const struct framed_protocol protocol = {.last_type = JOIN_REQUEST,
                                                    .body_max = JOIN_REQUEST_MAX,
                                                    .receive = on_request,
                                                    .ended = on_ended};
    struct framed_conn conn;
    int far, fd = socket_of(input, &far);

    REQUIRE(framed_open(&conn, poller, fd, fd, &protocol) == 0);
    while (conn.poller)
        poller_run(poller, NEVER);
    close(far);
}

static void read_batch(struct reader batch)
{
    while (batch.left && !batch.bad) {
        struct relayed each = get_relayed(&batch);
        REQUIRE(batch.bad || each.child > 0);
        while (each.requests.left && !each.requests.bad)
            get_join_request(&each.requests);
    }
}

/* Any referral that can be read fits in a handshake. */
static void read_referral(struct reader input)
{
    uint8_t bytes[REFERRAL_SIZE];
    struct writer writer = writer_on(bytes, sizeof bytes);
    struct referral referral = get_referral(&input);

    put_referral(&writer, &referral);
    REQUIRE(!writer.bad);
}

/* Whatever the aggregator has been told, the hosts must be able to read its outcome. */
static void take_outcome(void *arg, const void *bytes, size_t size)
{
    struct reader outcome = reader_on(bytes, size);
    struct rank_registry registry;
    int error = get_int(&outcome);

    (void)arg;
    REQUIRE(registry_open(&registry, RANKS) == 0);
    registry_adopt(&registry, error, outcome);
    REQUIRE(error ? registry.state == REGISTRY_FAILED : registry.table.size == RANKS);
    registry_close(&registry);
}

TARGET(join)
{
    struct poller poller;
    struct run_aggregator *aggregator;

    REQUIRE(poller_open(&poller) == 0);
    read_requests(&poller, input);
    read_batch(input);
    read_referral(input);
    REQUIRE(run_aggregator_open(&poller, RANKS, (struct run_link){take_outcome, NULL},
                                &aggregator) == 0);
    while (input.left) {
        struct reader report = get_piece(&input);
        uint8_t *bytes = copy_of(report);
        run_aggregator_receive(aggregator, bytes, report.left);
        free(bytes);
    }
    run_aggregator_close(aggregator);
    poller_close(&poller);
}
