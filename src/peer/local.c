/* A rank's Unix sockets: one in the abstract namespace, and one in run_dir. */
#include "net/socket.h"
#include "peer/local_address.h"
#include "util/fd.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum { NAME_SIZE = 32, KERNEL_PART = 13 /* "wireup-" and 6 digits */, SWEEP_AGE_SECONDS = 2 };

_Static_assert(RUN_DIR_MAX + NAME_SIZE <= sizeof(struct sockaddr_un){0}.sun_path, "names fit");

/* The kernel's part tells whose sockets these are in a directory that several hosts mount. */
static void socket_name(const struct peer_address *peer_address, char name[NAME_SIZE])
{
    snprintf(name, NAME_SIZE, "wireup-%06x-%016" PRIx64,
             (unsigned)(peer_address->place.kernel & 0xffffff), peer_address->socket_id);
}

static struct address in_run_dir(const struct local_address *local, const char *name)
{
    char path[RUN_DIR_MAX + NAME_SIZE + 1];

    snprintf(path, sizeof path, "%s/%s", local->settings->run_dir, name);
    return address_of_path(path);
}

struct address local_abstract(const struct peer_address *peer_address)
{
    char name[NAME_SIZE];

    socket_name(peer_address, name);
    return address_abstract(name);
}

struct address local_file(const struct local_address *local,
                          const struct peer_address *peer_address)
{
    char name[NAME_SIZE];

    socket_name(peer_address, name);
    return in_run_dir(local, name);
}

int local_listen(struct local_address *local)
{
    const char *run_dir = local->settings->run_dir;
    struct address address = local_abstract(&local->published);
    int fd = socket_listen(&address);
    struct stat directory;

    errno = -fd;
    if (fd < 0)
        return fail_errno("cannot listen on a local socket");
    local->sockets[local->socket_count++] = fd;
    if (!*run_dir)
        return 0;
    address = local_file(local, &local->published);
    fd = stat(run_dir, &directory) < 0 ? error_negate(errno) : socket_listen(&address);
    if (fd < 0)
        return fail(EINVAL,
                    "bad setting run_dir=%s: %s: it takes a directory in which this process "
                    "may make a socket",
                    run_dir, strerror(-fd));
    local->sockets[local->socket_count++] = fd;
    local->in_run_dir = true;
    local->published.run_dir_id = (uint64_t)directory.st_dev << 40 ^ directory.st_ino;
    return 0;
}

/* A live rank's socket refuses between its bind and its listen, after which it gets its mode. */
static bool is_stale(const struct address *address)
{
    struct stat file;

    if (lstat(address->local.sun_path, &file) < 0 || !S_ISSOCK(file.st_mode))
        return false;
    int fd = socket_connect(address);
    bool refused = fd == -ECONNREFUSED;
    fd_close(&fd);
    return refused &&
           ((file.st_mode & 0777) == 0666 || time(NULL) - file.st_mtime > SWEEP_AGE_SECONDS);
}

void local_address_sweep(const struct local_address *local)
{
    DIR *directory = local->in_run_dir ? opendir(local->settings->run_dir) : NULL;
    char own[NAME_SIZE];

    if (!directory)
        return;
    socket_name(&local->published, own);
    for (struct dirent *entry; (entry = readdir(directory));) {
        if (strlen(entry->d_name) != strlen(own) || strncmp(entry->d_name, own, KERNEL_PART) != 0)
            continue;
        struct address address = in_run_dir(local, entry->d_name);
        if (is_stale(&address))
            unlink(address.local.sun_path);
    }
    closedir(directory);
}
