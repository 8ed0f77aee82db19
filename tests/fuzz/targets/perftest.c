/* What a perftest command hears from the other side: its options, its notes, and why it gave up.
 * The build has peers.c call these stand-ins for the library and for exit. */
#include "fuzz.h"

#include "perftest/peers.h"

#include <setjmp.h>
#include <stdio.h>

static struct reader script; /* messages: a tag, and a piece */
static jmp_buf ended;

void exit(int status)
{
    REQUIRE(status == STATUS_USAGE || status == STATUS_CANNOT_RUN);
    longjmp(ended, 1);
}

void plan_refuse(const struct plan *plan, const char *format, ...)
{
    (void)plan;
    broken(format, __FILE__, __LINE__);
}

void plan_terms(const struct plan *plan, char *text, size_t capacity)
{
    (void)plan;
    snprintf(text, capacity, "the test=ib_send_bw\n-s=2\n-M=unset\n");
}

int wu_join(const char *const *settings, wu_job **job)
{
    (void)settings;
    *job = NULL;
    return 0;
}

int wu_leave(wu_job *job)
{
    (void)job;
    return 0;
}

const char *wu_peer_info(wu_job *job, int rank, const char *name)
{
    (void)job, (void)rank;
    return name;
}

int wu_send(wu_job *job, int rank, int64_t tag, const void *data, size_t size)
{
    (void)job, (void)rank, (void)tag;
    free(copy_of(reader_on(data, size)));
    return 0;
}

int wu_probe(wu_job *job, int rank, int64_t tag, wu_status *status, int timeout_ms)
{
    (void)job, (void)rank, (void)tag, (void)timeout_ms;
    if (!script.left)
        return fail(ECONNRESET, "it has gone");
    *status = (wu_status){.tag = *script.at};
    return 0;
}

/* A message with another tag is passed over. */
int wu_recv(wu_job *job, int rank, int64_t tag, void *buffer, size_t capacity, wu_status *status)
{
    (void)job, (void)rank, (void)status;
    while (script.left) {
        int sent_tag = (int)get_byte(&script);
        struct reader message = get_piece(&script);
        if (sent_tag != tag)
            continue;
        get_bytes(&message, buffer, min_size(capacity, message.left));
        return message.left ? fail(EMSGSIZE, "it sent too much") : 0;
    }
    return fail(ECONNRESET, "it has gone");
}

/* The first byte says how many servers there are. With none, this is the server. */
TARGET(perftest)
{
    static char *servers[] = {"a", "b"};
    const struct plan plan = {
        .servers = servers, .server_count = (int)(get_byte(&input) % 3), .port = 1};

    script = input;
    peer_count = 0;
    if (setjmp(ended) == 0) {
        peers_meet(&plan);
        for (;;) { /* until the last peer has gone */
            peers_start_together(&plan);
            each_peer(peer) peers_tell(&peer->note);
            each_peer(peer) peer_check(peer, 0);
        }
    }
    peers_leave();
}
