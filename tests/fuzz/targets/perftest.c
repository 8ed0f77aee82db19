/* What a perftest command hears from the other side: its options, its control messages, and why it
 * gave up. The build has remotes.c call these stand-ins for the library and for exit. */
#include "fuzz.h"

#include "perftest/remotes.h"

#include <setjmp.h>
#include <stdio.h>

static struct reader script; /* messages: a tag, and a piece */
static jmp_buf ended;

void exit(int status)
{
    REQUIRE(status == STATUS_USAGE || status == STATUS_CANNOT_RUN);
    longjmp(ended, 1);
}

void params_refuse(const struct perftest_params *params, const char *format, ...)
{
    (void)params;
    broken(format, __FILE__, __LINE__);
}

void params_to_compare(const struct perftest_params *params, char *text, size_t capacity)
{
    (void)params;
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
    const struct perftest_params params = {
        .servers = servers, .server_count = (int)(get_byte(&input) % 3), .port = 1};

    script = input;
    remote_count = 0;
    if (setjmp(ended) == 0) {
        remotes_join(&params);
        for (;;) { /* until the last peer has gone */
            remotes_barrier(&params);
            each_remote(remote) remotes_send(&remote->message);
            each_remote(remote) remote_check(remote, 0);
        }
    }
    remotes_leave();
    forget_kept_texts();
}
