/* Joins the other sides, compares options with them, and carries control messages. */
#include "perftest/remotes.h"

#include "net/address.h"
#include "util/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { TAG_PARAMS, TAG_CONTROL, TAG_FAILURE };
enum { PARAMS_TEXT_MAX = 512 };

struct remote_side *remotes;
int remote_count;

void give_up(enum status status, const char *format, ...)
{
    char text[ERROR_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    say("%s", text);
    each_remote(remote) wu_send(remote->job, remote->rank, TAG_FAILURE, text, strlen(text));
    exit(status);
}

static void lose_remote(struct remote_side *remote, const char *why)
{
    int left = 0;

    remote->gone = true;
    each_remote(other) left++;
    say("%s has stopped: %s", remote->name, why);
    if (!left)
        exit(STATUS_CANNOT_RUN);
}

bool remote_check(struct remote_side *remote, int timeout_ms)
{
    char text[ERROR_MAX] = "";
    wu_status status;

    int rc = wu_probe(remote->job, remote->rank, WU_ANY_TAG, &status, timeout_ms);
    if (rc == 0 && status.tag == TAG_FAILURE) {
        wu_recv(remote->job, remote->rank, TAG_FAILURE, text, sizeof text - 1, NULL);
        lose_remote(remote, text);
    } else if (rc < 0 && rc != -ETIMEDOUT) {
        lose_remote(remote, wu_error());
    }
    return rc == 0 && !remote->gone;
}

static bool receive(struct remote_side *remote, int tag, void *bytes, size_t size, int timeout_ms)
{
    if (!remote_check(remote, timeout_ms))
        return false;
    if (wu_recv(remote->job, remote->rank, tag, bytes, size, NULL) < 0)
        lose_remote(remote, wu_error());
    return !remote->gone;
}

bool remote_receive(struct remote_side *remote, int timeout_ms)
{
    uint8_t bytes[sizeof remote->message] = {0};
    struct reader reader = reader_on(bytes, sizeof bytes);

    if (!receive(remote, TAG_CONTROL, bytes, sizeof bytes, timeout_ms))
        return false;
    for (size_t i = 0; i < COUNT_OF(remote->message.numbers); i++) {
        uint64_t bits = get_number(&reader, sizeof bits);
        memcpy(&remote->message.numbers[i], &bits, sizeof bits);
    }
    return true;
}

/* A send that fails shows at the next wait for that side. */
void remotes_send(const union control_message *message)
{
    uint8_t bytes[sizeof *message];
    struct writer writer = writer_on(bytes, sizeof bytes);

    for (size_t i = 0; message && i < COUNT_OF(message->numbers); i++) {
        uint64_t bits;
        memcpy(&bits, &message->numbers[i], sizeof bits);
        put_number(&writer, bits, sizeof bits);
    }
    each_remote(remote) wu_send(remote->job, remote->rank, TAG_CONTROL, bytes, writer.size);
}

void remotes_receive(void)
{
    each_remote(remote) remote_receive(remote, WU_FOREVER);
}

void remotes_barrier(const struct perftest_params *params)
{
    if (!runs_as_client(params))
        remotes_receive();
    remotes_send(NULL);
    if (runs_as_client(params))
        remotes_receive();
}

/* "root=" and the server, with -p unless it has a port of its own. */
static const char *root_setting(const struct perftest_params *params, const char *host)
{
    struct host_port endpoint;
    struct address address;
    bool bare_ipv6 = strchr(host, ':') && address_from_text(host, 1, &address);
    bool has_port = !bare_ipv6 && strstr(host, *host == '[' ? "]:" : ":");
    const char *root = has_port    ? keep_format("root=%s", host)
                       : bare_ipv6 ? keep_format("root=[%s]:%ld", host, params->port)
                                   : keep_format("root=%s:%ld", host, params->port);

    if (!host_port_parse(root + strlen("root="), &endpoint) || !endpoint.port ||
        (runs_as_client(params) && !*endpoint.host))
        params_refuse(params, "\"%s\" is not a server: write HOST, HOST:PORT or [IPV6]:PORT", host);
    return root;
}

static void join(struct remote_side *remote, const struct perftest_params *params)
{
    const char *root = root_setting(params, remote->host);
    bool is_client = runs_as_client(params);
    const char *settings[] = {is_client ? "rank=1" : "rank=0",
                              root,
                              "size=2",
                              "min_size=2",
                              "boot=tcp",
                              "job=perftest",
                              "transports=tcp",
                              "connect=all",
                              NULL};

    if (!is_client)
        setenv("WIREUP_JOIN_TIMEOUT", "100000000", false);
    int rc = wu_join(settings, &remote->job);
    if (rc < 0)
        give_up(rc == -EINVAL ? STATUS_USAGE : STATUS_CANNOT_RUN, "%s %s: %s",
                is_client ? "cannot meet the server" : "cannot wait for a client at",
                root + strlen("root="), wu_error());
    remote->rank = !is_client;
    const char *host = is_client ? remote->host : wu_peer_info(remote->job, remote->rank, "host");
    remote->name = keep_format("the %s %s", is_client ? "server" : "client", or_empty(host));
}

static bool params_agree(const struct remote_side *remote, char *ours, char *theirs)
{
    bool agree = true;

    for (char *mine, *other; (mine = strsep(&ours, "\n")) && (other = strsep(&theirs, "\n"));) {
        if (strcmp(mine, other) == 0)
            continue;
        const char *what = strsep(&mine, "=");
        strsep(&other, "=");
        say("%s is %s here, but %s on %s: give both sides the same", what, mine ? mine : "unknown",
            other ? other : "unknown", remote->name);
        agree = false;
    }
    return agree;
}

static void compare_params(const struct perftest_params *params)
{
    char ours[PARAMS_TEXT_MAX];
    bool agree = true;

    params_to_compare(params, ours, sizeof ours);
    each_remote(remote) wu_send(remote->job, remote->rank, TAG_PARAMS, ours, strlen(ours));
    each_remote(remote)
    {
        char theirs[PARAMS_TEXT_MAX] = "";
        params_to_compare(params, ours, sizeof ours);
        if (receive(remote, TAG_PARAMS, theirs, sizeof theirs - 1, WU_FOREVER))
            agree &= params_agree(remote, ours, theirs);
    }
    if (!agree)
        give_up(STATUS_USAGE, "the options of the client and a server differ");
}

void remotes_join(const struct perftest_params *params)
{
    size_t count = runs_as_client(params) ? (size_t)params->server_count : 1;

    remotes = allocate(count, sizeof *remotes);
    for (size_t i = 0; i < count; i++) {
        remotes[i].host = runs_as_client(params) ? params->servers[i] : "";
        const char *root = root_setting(params, remotes[i].host);
        for (size_t earlier = 0; earlier < i; earlier++)
            if (strcmp(root_setting(params, remotes[earlier].host), root) == 0)
                params_refuse(params, "the server %s is named twice: name it once",
                              remotes[i].host);
    }
    for (; (size_t)remote_count < count; remote_count++)
        join(&remotes[remote_count], params);
    compare_params(params);
}

void remotes_leave(void)
{
    for (int i = 0; i < remote_count; i++)
        wu_leave(remotes[i].job);
    free(remotes);
}
