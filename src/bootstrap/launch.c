/* The launcher's half of the `launcher` boot method. */
#include "bootstrap/launch.h"

#include "bootstrap/desk.h"
#include "bootstrap/head.h"
#include "net/socket.h"
#include "util/fd.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

enum { NAME_BYTES = 8 };

struct launch {
    struct desk desk;
    struct watch door; /* our end */
    int ranks_door;
    char ticket[128];
    struct launch_link link; /* of a branch */
    uint32_t outcomes;
};

void launch_key(const char *token, uint8_t key[SECRET_SIZE])
{
    memset(key, 0, SECRET_SIZE);
    secret_mix(key, "launcher", token, strlen(token));
}

static void on_knock(struct watch *watch, uint32_t events)
{
    struct launch *launch = container_of(watch, struct launch, door);
    int fd = -1;
    char byte;

    (void)events;
    socket_read(watch->fd, &(struct iovec){&byte, 1}, 1, &fd);
    if (fd >= 0)
        listener_take(&launch->desk.listener, fd);
}

static int open_door(struct launch *launch, struct poller *poller)
{
    int ends[2];

    /* Not through FD_OPEN: the ranks' end must survive the fork. */
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno("cannot make a socket pair for the ranks");
    launch->ranks_door = ends[1];
    int rc = poller_add(poller, &launch->door, ends[0], EPOLLIN, on_knock);
    if (rc < 0)
        fd_close(&ends[0]);
    return rc;
}

static int open_sockets(struct launch *launch, const char *token)
{
    char name[8 + 2 * NAME_BYTES] = "wireup-";
    uint8_t bytes[NAME_BYTES];
    struct stat door = {0};

    secret_random(bytes, sizeof bytes);
    secret_hex(name + strlen(name), bytes, sizeof bytes);
    struct address address = address_abstract(name);
    int rc = socket_listen(&address);
    errno = -rc;
    if (rc < 0)
        return fail_errno("cannot listen for the ranks");
    if ((rc = listener_add(&launch->desk.listener, rc)) < 0 ||
        (rc = open_door(launch, launch->desk.listener.poller)) < 0)
        return rc;
    fstat(launch->ranks_door, &door);
    snprintf(launch->ticket, sizeof launch->ticket, "%s,%d,%llu,%s", name, launch->ranks_door,
             (unsigned long long)door.st_ino, token);
    return 0;
}

int launch_make_token(char token[LAUNCH_TOKEN_SIZE])
{
    uint8_t bytes[LAUNCH_TOKEN_SIZE / 2];
    int rc = secret_init();

    if (rc < 0)
        return rc;
    secret_random(bytes, sizeof bytes);
    secret_hex(token, bytes, sizeof bytes);
    return 0;
}

static void report(struct launch *launch, enum report kind, struct reader first,
                   struct reader second)
{
    uint8_t bytes[CHECK_IN_MAX + ERROR_MAX];
    struct writer writer = writer_on(bytes, sizeof bytes);

    put_number(&writer, kind, 1);
    put_number(&writer, launch->outcomes, 4);
    put_bytes(&writer, first.at, first.left);
    put_bytes(&writer, second.at, min_size(second.left, ERROR_MAX));
    launch->link.send(launch->link.arg, bytes, writer.size);
}

static void on_seat_changed(struct desk *desk, bool taken, struct reader bytes)
{
    report(container_of(desk, struct launch, desk), taken ? REPORT_CHECK_IN : REPORT_HUNG_UP, bytes,
           reader_on(NULL, 0));
}

int launch_open_branch(struct poller *poller, const struct log *log, int size, const char *token,
                       struct launch_link link, struct launch **out)
{
    struct launch *launch = calloc(1, sizeof *launch);
    int rc = launch ? secret_init() : fail_memory("the launcher");
    uint8_t key[SECRET_SIZE];

    launch_key(token, key);
    if (rc < 0 || (rc = desk_open(&launch->desk, poller, log, key, size, !link.send)) < 0) {
        free(launch);
        return rc;
    }
    launch->link = link;
    launch->desk.repeats = true;
    launch->desk.seat_changed = link.send ? on_seat_changed : NULL;
    launch->door.fd = launch->ranks_door = -1;
    if ((rc = open_sockets(launch, token)) < 0)
        launch_close(launch);
    else
        *out = launch;
    return rc;
}

int launch_open(struct poller *poller, const struct log *log, int size, struct launch **out)
{
    char token[LAUNCH_TOKEN_SIZE];
    int rc = launch_make_token(token);

    return rc < 0 ? rc : launch_open_branch(poller, log, size, token, (struct launch_link){0}, out);
}

int launch_receive(struct launch *launch, const void *bytes, size_t size)
{
    struct reader reader = reader_on(bytes, size);
    struct roster *roster = &launch->desk.roster;
    int error = get_int(&reader);

    if (reader.bad || error < 0)
        return fail(EPROTO, "the outcome of the join is malformed");
    launch->outcomes++;
    if (roster->state == ROSTER_GATHERING) { /* otherwise none of our ranks has had a part in it */
        roster_adopt(roster, error, reader);
        desk_announce(&launch->desk);
    }
    return 0;
}

void launch_close(struct launch *launch)
{
    if (!launch)
        return;
    poller_discard(launch->desk.listener.poller, &launch->door);
    fd_close(&launch->ranks_door);
    desk_close(&launch->desk);
    free(launch);
}

const char *launch_ticket(const struct launch *launch)
{
    return launch->ticket;
}

int launch_door(const struct launch *launch)
{
    return launch->ranks_door;
}

void launch_rank_ended(struct launch *launch, int rank, const char *how)
{
    uint8_t bytes[4];
    struct writer writer = writer_on(bytes, sizeof bytes);

    put_number(&writer, (uint64_t)rank, sizeof bytes);
    if (launch->link.send)
        report(launch, REPORT_ENDED, reader_on(bytes, sizeof bytes), reader_on_text(how));
    roster_note_ended(&launch->desk.roster, rank, how);
    desk_update(&launch->desk);
}
