/* A listener's address, and either end of an attach after the handshake. The input plays the other
 * end. Its address is never dialled: the link is a socket pair, on which GO_LOCAL is junk. */
#include "fixture.h"

#include "peer/attach.h"

#include <unistd.h>

enum { PLAYS_LISTENER = 1, IS_AWAITED = 2, PASSES_MAX = 1000 };

static void parse_address(struct reader bytes)
{
    struct attach_address address;
    char *text = text_of(bytes);

    if (attach_address_parse(&address, text) == 0)
        REQUIRE(address.count >= 1 && address.count <= ATTACH_ADDRESSES_MAX);
    else
        REQUIRE(is_printable(error_text()));
    free(text);
}

/* The job opens no socket: it is handed one end of the pair. */
static wu_request *start(struct fixture *fixture, unsigned flags, struct connection connection)
{
    struct peers *peers = &fixture->job->runtime->peers;
    wu_request *request = NULL;

    if (flags & PLAYS_LISTENER) {
        REQUIRE(wu_attach(fixture->job, "/dev/null/socket", &request) == 0);
        attach_dial_take(&request->attach, connection);
        return request;
    }
    REQUIRE(attachments_open(peers) == 0);
    strcpy(peers->attachments->address, "nowhere:1");
    peers->attachments->arriving_max = 1;
    REQUIRE(!(flags & IS_AWAITED) || wu_accept(fixture->job, &request) == 0);
    attach_listener_take(peers, connection);
    return request;
}

/* A peer that has come so far must die with its link, and then be forgotten. */
static void finish(struct fixture *fixture, wu_request *request)
{
    wu_status status;

    close(fixture->link);
    if (!request || wu_wait(&request, &status, 0) < 0)
        return;
    REQUIRE(status.rank == 1 && wu_watch(fixture->job, 1, &request) == 0);
    for (int i = 0; wu_wait(&request, NULL, 0) == -ETIMEDOUT; i++) {
        REQUIRE(i < PASSES_MAX);
        fixture_poll(fixture);
    }
    REQUIRE(is_printable(wu_peer_info(fixture->job, 1, "reason")));
    REQUIRE(wu_forget(fixture->job, 1) == 0);
}

TARGET(attach)
{
    const char *settings[] = {"boot=single", "key=fuzz", "log=off", "transports=tcp", NULL};
    struct fixture fixture = {0};
    int ends[2];

    parse_address(input);
    unsigned flags = get_byte(&input);
    REQUIRE(wu_join(settings, &fixture.job) == 0);
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    fixture.link = ends[1];
    wu_request *request = start(&fixture, flags, (struct connection){.fd = ends[0]});
    while (input.left) {
        struct frame frame = {.type = (uint8_t)get_byte(&input)};
        struct reader payload = get_piece(&input);
        frame.length = (uint32_t)payload.left;
        fixture_send(&fixture, frame, payload.at, payload.left);
        fixture_poll(&fixture);
        fixture_discard_output(&fixture);
    }
    finish(&fixture, request);
    wu_leave(fixture.job);
}
