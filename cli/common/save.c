/* Writes a file so that a failure never leaves half of it in place of an old one. */
#include "common/save.h"

#include "common/common.h"

#include "bootstrap/boot.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A new file beside the one that it will replace. */
struct draft {
    char target[PATH_MAX];
    char path[PATH_MAX + 16];
};

bool save_is_stdout(const char *path)
{
    return path && strcmp(path, "-") == 0;
}

static bool is_one_file(const char *a, const char *b, mode_t type)
{
    struct stat first, second;

    return stat(a, &first) == 0 && stat(b, &second) == 0 && (first.st_mode & S_IFMT) == type &&
           first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

static char *directory_of(const char *path)
{
    return new_text("%.*s.", (int)(basename(path) - path), path);
}

bool save_is_same(const char *a, const char *b)
{
    if (!a || !b || save_is_stdout(a) != save_is_stdout(b))
        return false;
    if (strcmp(basename(a), basename(b)) != 0)
        return is_one_file(a, b, S_IFREG);
    /* It need not exist yet. */
    char *first = directory_of(a), *second = directory_of(b);
    bool same = is_one_file(a, b, S_IFREG) || is_one_file(first, second, S_IFDIR);
    free(first);
    free(second);
    return same;
}

bool save_is_key(const char *path)
{
    char default_key[PATH_MAX];

    return save_is_same(path, env_value("WIREUP_KEY_FILE")) ||
           (key_default_path(default_key) >= 0 && save_is_same(path, default_key));
}

/* Devices, pipes and names for open descriptors must be written to, not replaced. */
static bool is_stream(const char *path)
{
    static const char *const descriptors[] = {"/dev/std", "/dev/fd/", "/proc/self/fd/"};
    struct stat file;

    for (size_t i = 0; i < sizeof descriptors / sizeof *descriptors; i++)
        if (strncmp(path, descriptors[i], strlen(descriptors[i])) == 0)
            return true;
    return stat(path, &file) == 0 && !S_ISREG(file.st_mode) && !S_ISDIR(file.st_mode);
}

off_t save_size_replaced(const char *path)
{
    struct stat file;

    return !save_is_stdout(path) && !is_stream(path) && stat(path, &file) == 0 ? file.st_size : 0;
}

/* Returns its descriptor. */
static int open_draft(struct draft *draft, const char *path)
{
    struct stat old;
    mode_t mask = umask(0);
    bool exists = stat(path, &old) == 0;

    umask(mask);
    if (!exists && errno != ENOENT)
        return -errno;
    if (exists && S_ISDIR(old.st_mode))
        return -EISDIR;
    if (exists && access(path, W_OK) < 0)
        return -errno;
    if (!realpath(path, draft->target))
        snprintf(draft->target, sizeof draft->target, "%s", path);
    const char *slash = strrchr(draft->target, '/');
    snprintf(draft->path, sizeof draft->path, "%.*s.wireup-XXXXXX",
             slash ? (int)(slash + 1 - draft->target) : 0, draft->target);

    int fd = mkostemp(draft->path, O_CLOEXEC);
    if (fd < 0)
        return -errno;
    fchmod(fd, exists ? old.st_mode & 0777 : 0666 & ~mask);
    return fd;
}

int save_check(const char *path)
{
    struct draft draft;

    if (save_is_stdout(path))
        return 0;
    if (is_stream(path))
        return access(path, W_OK) < 0 ? -errno : 0;
    int fd = open_draft(&draft, path);
    if (fd < 0)
        return fd;
    close(fd);
    unlink(draft.path);
    return 0;
}

/* Consumes `fd`. */
static int fill(int fd, bool sync, void (*write)(FILE *, const void *), const void *arg)
{
    FILE *file = fdopen(fd, "w");

    if (!file) {
        close(fd);
        return -ENOMEM;
    }
    write(file, arg);
    int rc = fflush(file) != 0 || ferror(file) || (sync && fsync(fd) < 0) ? -errno : 0;
    return fclose(file) != 0 && rc == 0 ? -errno : rc;
}

int save(const char *path, void (*write)(FILE *file, const void *arg), const void *arg)
{
    struct draft draft;

    if (save_is_stdout(path) || is_stream(path)) {
        int fd = save_is_stdout(path) ? dup(STDOUT_FILENO) : open(path, O_WRONLY | O_APPEND);
        return fd < 0 ? -errno : fill(fd, false, write, arg);
    }
    int fd = open_draft(&draft, path);
    if (fd < 0)
        return fd;
    int rc = fill(fd, true, write, arg);
    if (rc == 0 && rename(draft.path, draft.target) < 0)
        rc = -errno;
    if (rc < 0)
        unlink(draft.path);
    return rc;
}
