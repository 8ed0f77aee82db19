/* What a launcher and its agents say over ssh, with whatever a login shell prints before it. */
#include "fuzz.h"

#include "launch/remote/protocol.h"

#include <unistd.h>

static bool take(struct framed_conn *conn, struct framed_message *message)
{
    uint8_t *body = message->body;
    struct agent_spec spec = {0};

    (void)conn;
    REQUIRE(message->type >= AGENT_HELLO && message->type <= AGENT_LAST_TYPE);
    if (message->type == AGENT_SPEC && agent_spec_read(&spec, reader_on(body, message->size))) {
        size_t length = strlen(spec.token) + strlen(spec.directory);
        for (const char **word = spec.program.all; *word; word++)
            length += strlen(*word);
        array_each(variable, spec.variables) length +=
            strlen(variable->name) + strlen(variable->value);
        REQUIRE(length < message->size && spec.ranks.count > 0 && spec.job_size > 0);
    }
    record_free(agent_spec_fields, &spec);
    forget_kept_texts();
    return true;
}

static void on_end(struct framed_conn *conn, enum framed_end why)
{
    (void)why;
    REQUIRE(conn->in.fd < 0);
}

TARGET(agent)
{
    struct poller poller;
    struct framed_protocol protocol = {AGENT_LAST_TYPE, FRAMED_BODY_MAX,
                                       get_byte(&input) % 2 ? AGENT_MAGIC : 0, take, on_end};
    struct framed_conn conn;
    int out, in = socket_of(input, &out);

    REQUIRE(poller_open(&poller) == 0 && framed_open(&conn, &poller, in, out, &protocol) == 0);
    while (conn.in.fd >= 0)
        poller_run(&poller, NEVER);
    framed_close(&conn);
    poller_close(&poller);
}
