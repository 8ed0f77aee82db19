/* What comes to the root of a join: a letter on a connection, and the reports and check-ins that a
 * launcher's head gets from each host. */
#include "fuzz.h"

#include "bootstrap/head.h"
#include "bootstrap/post.h"
#include "bootstrap/roster.h"

#include <unistd.h>

enum { RANKS = 3 };

static void take_letter(struct post *post, enum post_event event)
{
    struct reader body = reader_on(post->in.body, post->in.size);

    if (event == POST_RECEIVED) {
        REQUIRE(body.left <= CHECK_IN_MAX);
        get_check_in(&body);
    } else {
        post_close(post);
    }
}

static void read_letter(struct poller *poller, struct reader input)
{
    struct post post;
    int far;

    REQUIRE(post_open(&post, poller, socket_of(input, &far), CHECK_IN_MAX, take_letter) == 0);
    while (post.poller)
        poller_run(poller, NEVER);
    close(far);
}

/* Whatever the head has been told, the hosts must be able to read its outcome. */
static void take_outcome(void *arg, const void *bytes, size_t size)
{
    struct reader outcome = reader_on(bytes, size);
    struct roster roster;
    int error = get_int(&outcome);

    (void)arg;
    REQUIRE(roster_open(&roster, RANKS) == 0);
    roster_adopt(&roster, error, outcome);
    REQUIRE(error ? roster.state == ROSTER_FAILED : roster.table.size == RANKS);
    roster_close(&roster);
}

TARGET(join)
{
    struct poller poller;
    struct head *head;

    REQUIRE(poller_open(&poller) == 0);
    read_letter(&poller, input);
    REQUIRE(head_open(&poller, RANKS, (struct launch_link){take_outcome, NULL}, &head) == 0);
    while (input.left) {
        struct reader report = get_piece(&input);
        uint8_t *bytes = copy_of(report);
        head_receive(head, bytes, report.left);
        free(bytes);
    }
    head_close(head);
    poller_close(&poller);
}
