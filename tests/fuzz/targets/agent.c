/* What a launcher and its agents say over ssh, with whatever a login shell prints before it. */
#include "fuzz.h"

#include "launch/remote/protocol.h"

#include <unistd.h>

static bool take(struct wire *wire, struct message *message)
{
    uint8_t *body = copy_of(message->body);
    struct agent_spec spec = {0};

    (void)wire;
    REQUIRE(message->type >= AGENT_HELLO && message->type < AGENT_TYPES);
    if (message->type == AGENT_SPEC &&
        agent_spec_read(&spec, reader_on(body, message->body.left))) {
        size_t length = strlen(spec.token) + strlen(spec.directory);
        for (char **word = spec.program; *word; word++)
            length += strlen(*word);
        for (char **word = spec.variables; *word; word++)
            length += strlen(*word);
        REQUIRE(length < message->body.left && spec.count > 0 && spec.job_size > 0);
    }
    agent_spec_free(&spec);
    free(body);
    return true;
}

static void on_end(struct wire *wire, bool garbled)
{
    (void)garbled;
    REQUIRE(wire->in.fd < 0);
}

TARGET(agent)
{
    struct poller poller;
    struct wire wire = {&poller, take, on_end, .seeking = get_byte(&input) % 2};
    int out, in = socket_of(input, &out);

    REQUIRE(poller_open(&poller) == 0 && wire_open(&wire, in, out) == 0);
    while (wire.in.fd >= 0)
        poller_run(&poller, NEVER);
    wire_close(&wire);
    poller_close(&poller);
}
