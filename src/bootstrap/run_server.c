/* The launcher's half of the `launcher` boot method. */
#include "bootstrap/run_server.h"

#include "bootstrap/head.h"
#include "bootstrap/server.h"
#include "net/socket.h"
#include "util/fd.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

enum { NAME_BYTES = 8 };

struct run_server {
    struct boot_server server;
    struct watch inherited; /* our end */
    int ranks_end;
    char contact[128];
    struct run_link link; /* of a branch */
    uint32_t outcomes;
};

void key_of_token(const char *token, uint8_t key[SECRET_SIZE])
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
    uint8_t bytes[NAME_BYTES];
    struct stat inherited = {0};

    secret_random(bytes, sizeof bytes);
    secret_hex(name + strlen(name), bytes, sizeof bytes);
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

int make_token(char token[RUN_TOKEN_SIZE])
{
    uint8_t bytes[RUN_TOKEN_SIZE / 2];
    int rc = secret_init();

    if (rc < 0)
        return rc;
    secret_random(bytes, sizeof bytes);
    secret_hex(token, bytes, sizeof bytes);
    return 0;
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
    int rc = run ? secret_init() : fail_memory("the launcher");
    uint8_t key[SECRET_SIZE];

    key_of_token(token, key);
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

int run_server_open_alone(struct poller *poller, const struct log *log, int size,
                          struct run_server **out)
{
    char token[RUN_TOKEN_SIZE];
    int rc = make_token(token);

    return rc < 0 ? rc : run_server_open(poller, log, size, token, (struct run_link){0}, out);
}

int run_server_receive(struct run_server *run, const void *bytes, size_t size)
{
    struct reader reader = reader_on(bytes, size);
    struct rank_registry *registry = &run->server.registry;
    int error = get_int(&reader);

    if (reader.bad || error < 0)
        return fail(EPROTO, "the outcome of the join is malformed");
    run->outcomes++;
    if (registry->state ==
        REGISTRY_GATHERING) { /* otherwise none of our ranks has had a part in it */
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
