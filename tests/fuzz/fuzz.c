/* The list of targets, and what they share. */
#include "fuzz.h"

#include "transport/thresholds.h"
#include "util/secret.h"

#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

static struct target *targets;
static int log_fd = STDERR_FILENO; /* a copy, since libFuzzer may be told to close the original */

void target_add(struct target *target)
{
    target->next = targets;
    targets = target;
}

const struct target *target_open(const char *name)
{
    for (const struct target *target = targets; target; target = target->next) {
        if (strcmp(target->name, name) != 0)
            continue;
        log_fd = dup(STDERR_FILENO);
        signal(SIGPIPE, SIG_IGN);
        REQUIRE(clearenv() == 0 && secret_init() == 0 && freopen("/dev/null", "w", stdout));
        return target;
    }
    fprintf(stderr, "there is no fuzz target \"%s\": see tests/fuzz/targets\n", name);
    exit(2);
}

void broken(const char *promise, const char *file, int line)
{
    dprintf(log_fd, "%s:%d: not true: %s\nthe last error: %s\n", file, line, promise, error_text());
    abort();
}

uint64_t get_value(struct reader *input)
{
    static const uint64_t limits[] = {BUFFERED_MAX, SHM_CHUNK,  TCP_EAGER_MAX, SINGLE_COPY_MIN,
                                      INT32_MAX,    UINT32_MAX, INT64_MAX,     UINT64_MAX};
    enum { FIRST_LIMIT = 240, FIRST_LONG = FIRST_LIMIT + COUNT_OF(limits) };
    unsigned first = get_byte(input);

    if (first >= FIRST_LONG)
        return get_number(input, first - FIRST_LONG + 1);
    if (first >= FIRST_LIMIT)
        return limits[first - FIRST_LIMIT] + (uint64_t)(int64_t)(int8_t)get_byte(input);
    return first;
}

struct reader get_piece(struct reader *input)
{
    uint64_t size = get_value(input);

    return get_part(input, min_size(size, input->left));
}

uint8_t *copy_of(struct reader bytes)
{
    uint8_t *copy = malloc(bytes.left ? bytes.left : 1);

    REQUIRE(copy);
    get_bytes(&bytes, copy, bytes.left);
    return copy;
}

char *text_of(struct reader bytes)
{
    char *text = strndup(bytes.left ? (const char *)bytes.at : "", bytes.left);

    REQUIRE(text);
    return text;
}

void split_lines(char *text, char *lines[LINES_MAX + 1])
{
    for (int i = 0; i < LINES_MAX; i++)
        lines[i] = strsep(&text, "\n");
    lines[LINES_MAX] = NULL;
}

bool is_printable(const char *text)
{
    while ((unsigned char)*text >= ' ' && *text != 0x7f)
        text++;
    return !*text;
}

const char *file_of(struct reader bytes)
{
    static char path[32];
    static int fd = -1;

    if (fd < 0) {
        fd = memfd_create("input", MFD_CLOEXEC);
        snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    }
    REQUIRE(ftruncate(fd, 0) == 0 && pwrite(fd, bytes.at, bytes.left, 0) == (ssize_t)bytes.left);
    return path;
}

int socket_of(struct reader bytes, int *far)
{
    int ends[2];

    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    REQUIRE(write(ends[1], bytes.at, bytes.left) == (ssize_t)bytes.left);
    shutdown(ends[1], SHUT_WR);
    *far = ends[1];
    return ends[0];
}
