/* What comes to the root of a join: a letter on a connection, and the reports and check-ins that a
 * launcher's head gets from each host. */
#include "fuzz.h"

#include "bootstrap/head.h"
#include "bootstrap/post.h"
#include "bootstrap/registry.h"

#include <unistd.h>

enum { RANKS = 3 };

static void take_letter(struct post *post, enum post_event event)
{
    struct reader body = reader_on(post->in.body, post->in.size);

    if (event == POST_RECEIVED) {
        REQUIRE(body.left <= JOIN_REQUEST_MAX);
        get_join_request(&body);
    } else {
        post_close(post);
    }
}

static void read_letter(struct poller *poller, struct reader input)
{
    struct post post;
    int far;

    REQUIRE(post_open(&post, poller, socket_of(input, &far), JOIN_REQUEST_MAX, take_letter) == 0);
    while (post.poller)
        poller_run(poller, NEVER);
    close(far);
}

/* Whatever the head has been told, the hosts must be able to read its outcome. */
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
    read_letter(&poller, input);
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
