/* The bootstrap server of `wireup run`, and the aggregator that unites those of several hosts. */
#include "bootstrap/run_server.h"

#include "bootstrap/server.h"
#include "net/socket.h"
#include "util/fd.h"
#include "util/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

enum { NAME_BYTES = 8, RUN_TOKEN_SIZE = 33 };

struct run_server {
    struct boot_server server;
    struct watch inherited; /* our end of the socket that the ranks inherit */
    int ranks_end;
    char contact[128];
    struct run_link link; /* to the aggregator, if there is one */
    uint32_t outcomes;
};

void run_token_key(const char *token, uint8_t key[SECRET_SIZE])
{
    memset(key, 0, SECRET_SIZE);
    secret_mix(key, "launcher", token, strlen(token));
}

static void on_inherited_readable(struct watch *watch, uint32_t events)
{
    struct run_server *run = container_of(watch, struct run_server, inherited);
    int fd = -1;
    char byte;

    (void)events;
    socket_read(watch->fd, &(struct iovec){&byte, 1}, 1, &fd);
    if (fd >= 0)
        listener_take(&run->server.listener, fd);
}

static int open_inherited_socket(struct run_server *run, struct poller *poller)
{
    int ends[2];

    /* Not through FD_OPEN: the ranks' end must survive the fork. */
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno("cannot make a socket pair for the ranks");
    run->ranks_end = ends[1];
    int rc = poller_add(poller, &run->inherited, ends[0], EPOLLIN, on_inherited_readable);
    if (rc < 0)
        fd_close(&ends[0]);
    return rc;
}

static int open_sockets(struct run_server *run, const char *token)
{
    char name[8 + 2 * NAME_BYTES] = "wireup-";
    struct stat inherited = {0};

    secret_random_text(name + strlen(name), sizeof name - strlen(name));
    struct address address = address_abstract(name);
    int rc = socket_listen(&address);
    errno = -rc;
    if (rc < 0)
        return fail_errno("cannot listen for the ranks");
    if ((rc = listener_add(&run->server.listener, rc)) < 0 ||
        (rc = open_inherited_socket(run, run->server.listener.poller)) < 0)
        return rc;
    fstat(run->ranks_end, &inherited);
    snprintf(run->contact, sizeof run->contact, "%s,%d,%llu,%s", name, run->ranks_end,
             (unsigned long long)inherited.st_ino, token);
    return 0;
}

static int make_token(char token[RUN_TOKEN_SIZE])
{
    int rc = secret_init();

    if (rc == 0)
        secret_random_text(token, RUN_TOKEN_SIZE);
    return rc;
}

static void report(struct run_server *run, enum run_report kind, struct reader first,
                   struct reader second)
{
    uint8_t bytes[JOIN_REQUEST_MAX + ERROR_MAX];
    struct writer writer = writer_on(bytes, sizeof bytes);

    put_number(&writer, kind, 1);
    put_number(&writer, run->outcomes, 4);
    put_bytes(&writer, first.at, first.left);
    put_bytes(&writer, second.at, min_size(second.left, ERROR_MAX));
    run->link.send(run->link.arg, bytes, writer.size);
}

static void report_change(struct boot_server *server, bool taken, struct reader bytes)
{
    report(container_of(server, struct run_server, server), taken ? REPORT_JOINED : REPORT_HUNG_UP,
           bytes, reader_on(NULL, 0));
}

int run_server_open(struct poller *poller, const struct log *log, int size, const char *token,
                    struct run_link link, struct run_server **out)
{
    struct run_server *run = calloc(1, sizeof *run);
    char own_token[RUN_TOKEN_SIZE] = "";
    int rc = run ? make_token(own_token) : fail_memory("the launcher");
    uint8_t key[SECRET_SIZE];

    token = token ? token : own_token;
    run_token_key(token, key);
    if (rc < 0 || (rc = boot_server_open(&run->server, poller, log, key, size, !link.send)) < 0) {
        free(run);
        return rc;
    }
    run->link = link;
    run->server.repeats = true;
    run->server.on_change = link.send ? report_change : NULL;
    run->inherited.fd = run->ranks_end = -1;
    if ((rc = open_sockets(run, token)) < 0)
        run_server_close(run);
    else
        *out = run;
    return rc;
}

int run_server_receive(struct run_server *run, const void *bytes, size_t size)
{
    struct reader reader = reader_on(bytes, size);
    struct rank_registry *registry = &run->server.registry;
    int error = get_int(&reader);

    if (reader.bad || error < 0)
        return fail(EPROTO, "the outcome of the join is malformed");
    run->outcomes++;
    /* Otherwise none of our ranks took part in that join. */
    if (registry->state == REGISTRY_GATHERING) {
        registry_adopt(registry, error, reader);
        boot_server_announce(&run->server);
    }
    return 0;
}

void run_server_close(struct run_server *run)
{
    if (!run)
        return;
    poller_discard(run->server.listener.poller, &run->inherited);
    fd_close(&run->ranks_end);
    boot_server_close(&run->server);
    free(run);
}

const char *run_server_contact(const struct run_server *run)
{
    return run->contact;
}

int run_server_inherited_fd(const struct run_server *run)
{
    return run->ranks_end;
}

void run_server_rank_ended(struct run_server *run, int rank, const char *how)
{
    uint8_t bytes[4];
    struct writer writer = writer_on(bytes, sizeof bytes);

    put_number(&writer, (uint64_t)rank, sizeof bytes);
    if (run->link.send)
        report(run, REPORT_ENDED, reader_on(bytes, sizeof bytes), reader_on_text(how));
    registry_note_ended(&run->server.registry, rank, how);
    boot_server_update(&run->server);
}

/* ---- The aggregator ---- */

struct run_aggregator {
    struct poller *poller;
    struct run_link link;
    struct rank_registry registry;
    struct timer timer;
    uint32_t outcomes;
    char token[RUN_TOKEN_SIZE];
};

int run_aggregator_open(struct poller *poller, int size, struct run_link link,
                        struct run_aggregator **out)
{
    struct run_aggregator *aggregator = calloc(1, sizeof *aggregator);
    int rc = aggregator ? make_token(aggregator->token) : fail_memory("the launcher");

    if (rc < 0 || (rc = registry_open(&aggregator->registry, size)) < 0) {
        free(aggregator);
        return rc;
    }
    aggregator->poller = poller;
    aggregator->link = link;
    *out = aggregator;
    return 0;
}

void run_aggregator_close(struct run_aggregator *aggregator)
{
    if (!aggregator)
        return;
    timer_stop(&aggregator->timer);
    registry_close(&aggregator->registry);
    free(aggregator);
}

const char *run_aggregator_token(const struct run_aggregator *aggregator)
{
    return aggregator->token;
}

static void announce(struct run_aggregator *aggregator)
{
    const struct rank_registry *registry = &aggregator->registry;
    struct reader body = registry->failure.code
                             ? reader_on_text(error_detail(&registry->failure))
                             : reader_on(registry->table.bytes, registry->table.length);
    struct writer writer = writer_on(malloc(4 + body.left), 4 + body.left);
    uint8_t no_memory[4] = {ENOMEM};

    if (!writer.start) {
        aggregator->link.send(aggregator->link.arg, no_memory, sizeof no_memory);
        return;
    }
    put_number(&writer, (uint64_t)-registry->failure.code, 4);
    put_bytes(&writer, body.at, body.left);
    aggregator->link.send(aggregator->link.arg, writer.start, writer.size);
    free(writer.start);
}

static void update(struct timer *timer)
{
    struct run_aggregator *aggregator = container_of(timer, struct run_aggregator, timer);
    struct rank_registry *registry = &aggregator->registry;

    timer_stop(timer);
    if (registry_decide(registry, clock_now())) {
        aggregator->outcomes++;
        announce(aggregator);
        registry_reset(registry);
    } else if (registry->joined) {
        timer_start(aggregator->poller, timer, registry->deadline - clock_now(), update);
    }
}

void run_aggregator_rank_ended(struct run_aggregator *aggregator, int rank, const char *how)
{
    registry_note_ended(&aggregator->registry, rank, how);
    update(&aggregator->timer);
}

static void take_ended(struct rank_registry *registry, struct reader *reader)
{
    int rank = get_int(reader);
    char how[ERROR_MAX];

    text_from_bytes(how, sizeof how, reader->at, reader->left);
    reader->bad |= rank < 0 || rank >= registry->size;
    if (!reader->bad)
        registry_note_ended(registry, rank, how);
}

int run_aggregator_receive(struct run_aggregator *aggregator, const void *bytes, size_t size)
{
    struct reader reader = reader_on(bytes, size);
    enum run_report report = (enum run_report)get_number(&reader, 1);
    /* A report that was sent before the last outcome arrived is for a join that is over. */
    bool current = get_number(&reader, 4) == aggregator->outcomes;
    struct rank_registry *registry = &aggregator->registry;
    uint8_t client_id[CLIENT_ID_SIZE];

    if (report == REPORT_JOINED) {
        struct join_request request = get_join_request(&reader);
        if (current && !reader.bad)
            registry_add(registry, &request, clock_now());
    } else if (report == REPORT_HUNG_UP) {
        get_bytes(&reader, client_id, sizeof client_id);
        int slot = current ? registry_find(registry, client_id, -1) : -1;
        if (slot >= 0)
            registry_release(registry, slot);
    } else if (report == REPORT_ENDED) {
        take_ended(registry, &reader);
    } else {
        reader.bad = true;
    }
    update(&aggregator->timer);
    return reader.bad ? fail(EPROTO, "a host's report on the join is malformed") : 0;
}
