/* A client of the PMI-1 wire protocol. */
#include "bootstrap/pmi.h"

#include "bootstrap/launcher_env.h"
#include "net/socket.h"
#include "util/clock.h"
#include "util/error.h"
#include "util/fd.h"
#include "util/secret.h"
#include "util/text.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sodium.h>
#include <stdio.h>
#include <sys/stat.h>

/* MPICH's limit is for a whole line, with its command, kvsname and key. */
enum { PART_MAX = 300, ADDRESSES_MAX = 8 };
#define FINALIZE_TIMEOUT (5 * SECOND)
#define CONNECT_TIMEOUT (5 * SECOND)

bool pmi_field(const char *line, const char *name, char *value, size_t capacity)
{
    size_t length = strlen(name);

    for (line += strspn(line, " "); *line; line += strspn(line, " ")) {
        size_t size = strcspn(line, " ");
        if (strncmp(line, name, length) == 0 && line[length] == '=') {
            text_from_bytes(value, capacity, line + length + 1, size - length - 1);
            return size - length - 1 < capacity;
        }
        line += size;
    }
    return false;
}

static bool number_field(const char *line, const char *name, int *number)
{
    char text[16];
    long value;

    if (!pmi_field(line, name, text, sizeof text) || !text_to_int(text, 0, INT_MAX, &value))
        return false;
    *number = (int)value;
    return true;
}

static bool await_socket(int fd, short events, int64_t deadline)
{
    struct pollfd wanted = {.fd = fd, .events = events};

    for (;;) {
        int64_t left = deadline - clock_now();
        if (poll(&wanted, 1, (int)earlier(later(left / MILLISECOND + 1, 0), INT_MAX)) > 0)
            return true;
        if (left <= 0)
            return false;
    }
}

static int hung_up(void)
{
    return fail(
        ECONNRESET,
        "the PMI launcher has closed its socket. It serves one join for each rank: if an earlier "
        "program or an MPI library has used that, join with wu_join_with or by hand");
}

/* Peeks first, so as to take one line and no more. */
static int read_line(struct pmi *pmi)
{
    for (size_t length = 0; length < sizeof pmi->line - 1;) {
        char *room = pmi->line + length;
        if (!await_socket(pmi->fd, POLLIN, pmi->deadline))
            return fail(ETIMEDOUT, "the PMI launcher did not answer within join_timeout");
        ssize_t got = recv(pmi->fd, room, sizeof pmi->line - 1 - length, MSG_PEEK | MSG_DONTWAIT);
        if (got < 0 && (errno == EAGAIN || errno == EINTR))
            continue;
        char *end = got > 0 ? memchr(room, '\n', (size_t)got) : NULL;
        if (got <= 0 ||
            (got = socket_read_bytes(pmi->fd, room, (size_t)(end ? end - room + 1 : got))) <= 0)
            return hung_up();
        length += (size_t)got;
        if (end) {
            text_from_bytes(pmi->line, sizeof pmi->line, pmi->line, length - 1);
            return 0;
        }
    }
    return fail(EPROTO, "the PMI launcher sent a line of over %zu bytes", sizeof pmi->line);
}

static int expect(struct pmi *pmi, const char *reply)
{
    char command[32] = "", rc[16] = "0", message[128] = "";
    int error = read_line(pmi);

    if (error < 0)
        return error;
    pmi_field(pmi->line, "cmd", command, sizeof command);
    pmi_field(pmi->line, "rc", rc, sizeof rc);
    pmi_field(pmi->line, "msg", message, sizeof message);
    if (strcmp(command, reply) == 0 && strcmp(rc, "0") == 0)
        return 0;
    /* Not the whole line, which may hold the job's secret. */
    return fail(EPROTO, "the PMI launcher answered \"cmd=%s rc=%s%s%s\" where cmd=%s was due",
                command, rc, *message ? " msg=" : "", message, reply);
}

/* Slurm takes each read for one command, so a request goes in one write. */
PRINTF_LIKE(3, 4) static int ask(struct pmi *pmi, const char *reply, const char *format, ...)
{
    char request[PMI_LINE_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(request, sizeof request, format, arguments);
    va_end(arguments);
    if (socket_write_bytes(pmi->fd, request, strlen(request)) != (ssize_t)strlen(request))
        return hung_up();
    return expect(pmi, reply);
}

static int take_socket(struct pmi *pmi, const char *number)
{
    struct stat file;
    long fd;

    if (!text_to_int(number, 0, INT_MAX, &fd) || fstat((int)fd, &file) < 0 ||
        !S_ISSOCK(file.st_mode))
        return fail(EINVAL,
                    "PMI_FD=%.16s is not an open socket: a wrapper has closed it, or the variable "
                    "is left over from another job and should be unset",
                    number);
    fcntl((int)fd, F_SETFD, FD_CLOEXEC);
    pmi->fd = (int)fd;
    return 0;
}

static int dial_launcher(struct pmi *pmi, const char *where)
{
    struct address addresses[ADDRESSES_MAX];
    struct host_port endpoint;
    int error = EINVAL, count = host_port_parse(where, &endpoint)
                                    ? host_port_resolve(&endpoint, addresses, ADDRESSES_MAX)
                                    : 0;

    for (int i = 0; i < count; i++) {
        pmi->fd = socket_connect(&addresses[i], NULL);
        if (pmi->fd < 0)
            error = -pmi->fd;
        else
            error =
                await_socket(pmi->fd, POLLOUT, earlier(pmi->deadline, clock_after(CONNECT_TIMEOUT)))
                    ? socket_error(pmi->fd)
                    : ETIMEDOUT;
        if (!error)
            return 0;
        fd_close(&pmi->fd);
    }
    return fail(count ? EHOSTUNREACH : EINVAL, "cannot reach the launcher at PMI_PORT=%.256s: %s",
                where,
                count < 0 ? error_text()
                : count   ? strerror(error)
                          : "it takes host:port");
}

static int exchange_initack(struct pmi *pmi)
{
    int rc = ask(pmi, "initack", "cmd=initack pmiid=%d\n", pmi->rank);

    for (int i = 0; rc == 0 && i < 3; i++) { /* the size, the rank and a debug flag */
        rc = expect(pmi, "set");
        number_field(pmi->line, "size", &pmi->size);
        number_field(pmi->line, "rank", &pmi->rank);
    }
    return rc;
}

int pmi_open(struct pmi *pmi, const char *variable)
{
    const char *where = env_value(variable);
    bool inherited = strcmp(variable, "PMI_FD") == 0;
    int value_max = 0, rc;

    pmi->fd = -1;
    if ((rc = inherited ? take_socket(pmi, where) : dial_launcher(pmi, where)) ||
        (!inherited && (rc = exchange_initack(pmi))) ||
        (rc = ask(pmi, "response_to_init", "cmd=init pmi_version=1 pmi_subversion=1\n")) ||
        (rc = ask(pmi, "maxes", "cmd=get_maxes\n")))
        return rc;
    number_field(pmi->line, "vallen_max", &value_max);
    pmi->value_max = (size_t)value_max;
    if ((rc = ask(pmi, "my_kvsname", "cmd=get_my_kvsname\n")) < 0)
        return rc;
    if (value_max < 8 || !pmi_field(pmi->line, "kvsname", pmi->kvs_name, sizeof pmi->kvs_name))
        return fail(EPROTO, "the PMI launcher gave no usable vallen_max or kvsname");
    return 0;
}

void pmi_finalize(struct pmi *pmi)
{
    pmi->deadline = clock_after(FINALIZE_TIMEOUT);
    /* Hydra kills the whole job if the socket closes before it has heard this. */
    if (ask(pmi, "finalize_ack", "cmd=finalize\n") == 0)
        fd_close(&pmi->fd);
}

/* In hex, because Slurm ends a value at a space; and in parts, of which the last ends in a dot. */
int pmi_put(struct pmi *pmi, const char *key, struct reader bytes)
{
    char hex[2 * PART_MAX + 1];
    int rc = 0;

    for (int i = 0; rc == 0 && bytes.left; i++) {
        struct reader part =
            get_part(&bytes, min_size(bytes.left, min_size(PART_MAX, (pmi->value_max - 2) / 2)));
        secret_hex(hex, part.at, part.left);
        rc = ask(pmi, "put_result", "cmd=put kvsname=%s key=%s-%d value=%s%s\n", pmi->kvs_name, key,
                 i, hex, bytes.left ? "" : ".");
    }
    return rc;
}

int pmi_barrier(struct pmi *pmi)
{
    return ask(pmi, "barrier_out", "cmd=barrier_in\n");
}

int pmi_get(struct pmi *pmi, const char *key, struct writer *bytes)
{
    char hex[2 * PART_MAX + 2];
    uint8_t part[PART_MAX];
    const char *end = "";
    size_t size = 0;

    for (int i = 0; *end != '.'; i++) {
        int rc = ask(pmi, "get_result", "cmd=get kvsname=%s key=%s-%d\n", pmi->kvs_name, key, i);
        if (rc < 0)
            return rc;
        bool sound = pmi_field(pmi->line, "value", hex, sizeof hex) &&
                     sodium_hex2bin(part, sizeof part, hex, strlen(hex), NULL, &size, &end) == 0 &&
                     size;
        put_bytes(bytes, part, sound ? size : 0);
        if (!sound || bytes->bad)
            return fail(EPROTO, "the PMI launcher gave back a value that rank 0 cannot have put");
    }
    return 0;
}
