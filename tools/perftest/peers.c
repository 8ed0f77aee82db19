/* Meets the other sides, compares options, and carries notes. */
#include "perftest/peers.h"

#include "util/address.h"
#include "util/error.h"
#include "util/text.h"

#include <stdio.h>
#include <stdlib.h>

enum { TAG_TERMS, TAG_NOTE, TAG_FAILURE };
enum { TERMS_MAX = 512 };

struct peer *peers;
int peer_count;

void give_up(enum status status, const char *format, ...)
{
    char text[ERROR_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    say("%s", text);
    each_peer(peer)
        wu_send(peer->job, peer->rank, TAG_FAILURE, text, strlen(text));
    exit(status);
}

static void lose(struct peer *peer, const char *why)
{
    int left = 0;

    peer->gone = true;
    each_peer(other)
        left++;
    say("%s has stopped: %s", peer->name, why);
    if (!left)
        exit(STATUS_CANNOT_RUN);
}

static bool has_sent(struct peer *peer, int timeout_ms)
{
    char text[ERROR_MAX] = "";
    wu_status status;

    int rc = wu_probe(peer->job, peer->rank, WU_ANY_TAG, &status, timeout_ms);
    if (rc == 0 && status.tag == TAG_FAILURE) {
        wu_recv(peer->job, peer->rank, TAG_FAILURE, text, sizeof text - 1, NULL);
        lose(peer, text);
    } else if (rc < 0 && rc != -ETIMEDOUT) {
        lose(peer, wu_error());
    }
    return rc == 0 && !peer->gone;
}

void peer_check(struct peer *peer, int timeout_ms)
{
    has_sent(peer, timeout_ms);
}

static bool receive(struct peer *peer, int tag, void *bytes, size_t size, int timeout_ms)
{
    if (!has_sent(peer, timeout_ms))
        return false;
    if (wu_recv(peer->job, peer->rank, tag, bytes, size, NULL) < 0)
        lose(peer, wu_error());
    return !peer->gone;
}

bool peer_heard(struct peer *peer, int timeout_ms)
{
    uint8_t bytes[sizeof peer->note] = {0};
    struct reader reader = reader_on(bytes, sizeof bytes);

    if (!receive(peer, TAG_NOTE, bytes, sizeof bytes, timeout_ms))
        return false;
    for (size_t i = 0; i < COUNT_OF(peer->note.numbers); i++) {
        uint64_t bits = get_number(&reader, sizeof bits);
        memcpy(&peer->note.numbers[i], &bits, sizeof bits);
    }
    return true;
}

/* A send that fails shows at the next wait for that peer. */
void peers_tell(const union note *note)
{
    uint8_t bytes[sizeof *note];
    struct writer writer = writer_on(bytes, sizeof bytes);

    for (size_t i = 0; note && i < COUNT_OF(note->numbers); i++) {
        uint64_t bits;
        memcpy(&bits, &note->numbers[i], sizeof bits);
        put_number(&writer, bits, sizeof bits);
    }
    each_peer(peer)
        wu_send(peer->job, peer->rank, TAG_NOTE, bytes, writer.size);
}

void peers_hear(void)
{
    each_peer(peer)
        peer_heard(peer, WU_FOREVER);
}

void peers_start_together(const struct plan *plan)
{
    if (!plan_is_client(plan))
        peers_hear();
    peers_tell(NULL);
    if (plan_is_client(plan))
        peers_hear();
}

/* "root=" and the server, with -p unless it has a port of its own. */
static char *root_setting(const struct plan *plan, const char *host)
{
    struct endpoint endpoint;
    struct address address;
    bool bare_ipv6 = strchr(host, ':') && address_from_text(host, 1, &address);
    bool has_port = !bare_ipv6 && strstr(host, *host == '[' ? "]:" : ":");
    char *root = has_port    ? new_text("root=%s", host)
                 : bare_ipv6 ? new_text("root=[%s]:%ld", host, plan->port)
                             : new_text("root=%s:%ld", host, plan->port);

    if (!endpoint_parse(root + strlen("root="), &endpoint) || !endpoint.port ||
        (plan_is_client(plan) && !*endpoint.host))
        plan_refuse(plan, "\"%s\" is not a server: write HOST, HOST:PORT or [IPV6]:PORT", host);
    return root;
}

static void join(struct peer *peer, const struct plan *plan, const char *root)
{
    bool is_client = plan_is_client(plan);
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
    int rc = wu_join(settings, &peer->job);
    if (rc < 0)
        give_up(rc == -EINVAL ? STATUS_USAGE : STATUS_CANNOT_RUN, "%s %s: %s",
                is_client ? "cannot meet the server" : "cannot wait for a client at",
                root + strlen("root="), wu_error());
    peer->rank = !is_client;
    const char *host = is_client ? peer->host : wu_peer_info(peer->job, peer->rank, "host");
    snprintf(peer->name, sizeof peer->name, "the %s %s", is_client ? "server" : "client",
             host ? host : "");
}

static bool terms_agree(const struct peer *peer, char *ours, char *theirs)
{
    bool agree = true;

    for (char *mine, *other; (mine = strsep(&ours, "\n")) && (other = strsep(&theirs, "\n"));) {
        if (strcmp(mine, other) == 0)
            continue;
        const char *what = strsep(&mine, "=");
        strsep(&other, "=");
        say("%s is %s here, but %s on %s: give both sides the same", what, mine ? mine : "unknown",
            other ? other : "unknown", peer->name);
        agree = false;
    }
    return agree;
}

static void compare_terms(const struct plan *plan)
{
    char ours[TERMS_MAX];
    bool agree = true;

    plan_terms(plan, ours, sizeof ours);
    each_peer(peer)
        wu_send(peer->job, peer->rank, TAG_TERMS, ours, strlen(ours));
    each_peer(peer) {
        char theirs[TERMS_MAX] = "";
        plan_terms(plan, ours, sizeof ours);
        if (receive(peer, TAG_TERMS, theirs, sizeof theirs - 1, WU_FOREVER))
            agree &= terms_agree(peer, ours, theirs);
    }
    if (!agree)
        give_up(STATUS_USAGE, "the options of the client and a server differ");
}

void peers_meet(const struct plan *plan)
{
    size_t count = plan_is_client(plan) ? (size_t)plan->server_count : 1;
    char **roots = allocate(count + 1, sizeof *roots);

    peers = allocate(count, sizeof *peers);
    for (size_t i = 0; i < count; i++) {
        peers[i].host = plan_is_client(plan) ? plan->servers[i] : "";
        roots[i] = root_setting(plan, peers[i].host);
        for (size_t earlier = 0; earlier < i; earlier++)
            if (strcmp(roots[earlier], roots[i]) == 0)
                plan_refuse(plan, "the server %s is named twice", peers[i].host);
    }
    for (; (size_t)peer_count < count; peer_count++)
        join(&peers[peer_count], plan, roots[peer_count]);
    free_words(roots);
    compare_terms(plan);
}

void peers_leave(void)
{
    for (int i = 0; i < peer_count; i++)
        wu_leave(peers[i].job);
    free(peers);
}
