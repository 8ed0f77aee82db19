/* Finds, makes and reads the file that holds the user's default key. */
#include "bootstrap/boot.h"

#include "util/linux.h"
#include "util/text.h"

#include <pwd.h>
#include <stdio.h>
#include <sys/stat.h>

#define OTHER_WAY "set key_file (WIREUP_KEY_FILE) to a file that is the same for every rank"

enum { PASSWD_BYTES = 4096, SUFFIX_BYTES = 8, OTHERS = S_IRWXG | S_IRWXO };

/* Services and `srun --export=NONE` may leave HOME unset. A relative XDG_CONFIG_HOME is invalid,
 * says the XDG Base Directory Specification. */
int key_default_path(char path[PATH_MAX])
{
    const char *config = env_value("XDG_CONFIG_HOME"), *home = env_value("HOME");
    struct passwd entry, *user = NULL;
    char strings[PASSWD_BYTES];
    int length;

    if (config && *config == '/') {
        home = "";
        length = snprintf(path, PATH_MAX, "%s/wireup/key", config);
    } else {
        if (!home && getpwuid_r(geteuid(), &entry, strings, sizeof strings, &user) == 0 && user)
            home = user->pw_dir;
        if (!home || !*home)
            return fail(ENOENT,
                        "there is no place for the default key, since HOME is not set and user %u "
                        "has no home directory: " OTHER_WAY,
                        geteuid());
        length = snprintf(path, PATH_MAX, "%s/.config/wireup/key", home);
    }
    if (length >= PATH_MAX)
        return fail(ENAMETOOLONG, "the path of the default key, %.60s..., is too long: " OTHER_WAY,
                    path);
    return (int)strlen(home);
}

static int stat_parent(const char *path, struct stat *parent)
{
    char name[PATH_MAX];

    snprintf(name, sizeof name, "%.*s.", (int)(strrchr(path, '/') + 1 - path), path);
    return stat(name, parent);
}

/* Under `sudo -E`, root works in another user's home, and must not lock that user out. */
static void give_to_owner_of_parent(const char *path)
{
    struct stat parent;

    if (geteuid() == 0 && stat_parent(path, &parent) == 0 && parent.st_uid != 0 &&
        lchown(path, parent.st_uid, parent.st_gid) < 0)
        return; /* root can use it all the same */
}

/* The home directory itself is never made. */
static int make_directories(const char *path, int home_length)
{
    char name[PATH_MAX];

    for (const char *end = path + home_length; (end = strchr(end + 1, '/'));) {
        snprintf(name, sizeof name, "%.*s", (int)(end - path), path);
        if (mkdir(name, S_IRWXU) == 0)
            give_to_owner_of_parent(name);
        else if (errno != EEXIST)
            return -errno;
    }
    return 0;
}

static int write_random_key(const char *name)
{
    int fd = (int)TEMP_FAILURE_RETRY(
        open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
    char line[2 * SECRET_SIZE + 1];
    ssize_t written = 0;

    if (fd < 0)
        return -errno;
    secret_random_text(line, sizeof line);
    line[sizeof line - 1] = '\n';
    for (size_t done = 0; written >= 0 && done < sizeof line; done += (size_t)written)
        written = TEMP_FAILURE_RETRY(write(fd, line + done, sizeof line - done));
    int rc = written < 0 || fsync(fd) < 0 ? -errno : 0;
    close(fd);
    explicit_bzero(line, sizeof line);
    return rc;
}

/* Many ranks may do this at once, on many hosts. Each writes a whole file under a name of its own,
 * and link(2), which is atomic on NFS too, lets only the first become the key. */
static int make_file(const char *path, int home_length)
{
    char suffix[2 * SUFFIX_BYTES + 1], draft[PATH_MAX + sizeof suffix];
    int rc = make_directories(path, home_length);

    if (rc < 0)
        return rc;
    secret_random_text(suffix, sizeof suffix);
    snprintf(draft, sizeof draft, "%s.%s", path, suffix);
    if ((rc = write_random_key(draft)) == 0) {
        give_to_owner_of_parent(draft);
        if (link(draft, path) < 0 && errno != EEXIST)
            rc = -errno;
    }
    unlink(draft);
    return rc;
}

static int read_file(struct settings *settings, const char *path)
{
    struct stat file;

    if (stat(path, &file) < 0)
        return fail_errno("cannot read the default key %s", path);
    if (!S_ISREG(file.st_mode))
        return fail(EINVAL, "the default key %s is not a regular file: remove it", path);
    if (file.st_mode & OTHERS)
        return fail(EACCES,
                    "the default key %s is open to other users (mode %03o): run chmod 600 on it",
                    path, file.st_mode & (S_IRWXU | OTHERS));
    int rc = settings_read_key(settings, path);
    if (rc == -ENODATA)
        return fail(EINVAL, "the default key %s is empty: remove it, and a new one is made", path);
    errno = -rc;
    return rc < 0 ? fail_errno("cannot read the default key %s", path) : 0;
}

/* Only this user can reach a socket in such a directory, so the file system does a key's work. */
static bool root_is_private(const struct settings *settings)
{
    struct stat parent;

    return strchr(settings->root, '/') && stat_parent(settings->root, &parent) == 0 &&
           parent.st_uid == geteuid() && !(parent.st_mode & OTHERS);
}

static int find_or_make_file(char path[PATH_MAX])
{
    int home_length = key_default_path(path);
    struct stat file;

    if (home_length < 0)
        return home_length;
    int rc = stat(path, &file) == 0 ? 0 : errno == ENOENT ? make_file(path, home_length) : -errno;
    if (rc < 0)
        return fail(-rc, "cannot make the default key %s: %s. Make that possible, or " OTHER_WAY,
                    path, strerror(-rc));
    return 0;
}

int key_take_default(struct boot *boot)
{
    struct settings *settings = boot->settings;
    char path[PATH_MAX];

    if (settings->has_key)
        return 0;
    if (settings->size == 1 && settings->rank == 0) { /* nobody else needs to know it */
        secret_random(settings->key, sizeof settings->key);
        return 0;
    }
    int rc = find_or_make_file(path);
    if (rc < 0)
        return root_is_private(settings) ? 0 : rc;
    if ((rc = read_file(settings, path)) < 0)
        return fail(-rc, "%s. Or " OTHER_WAY, error_text());
    settings->key_is_default = true;
    text_copy(boot->default_key, sizeof boot->default_key, path);
    log_say(boot->log, LOG_INFO, "using the default key %s", path);
    return 0;
}

int key_for_attaching(const struct settings *settings, uint8_t key[SECRET_SIZE],
                      char path[PATH_MAX])
{
    struct settings with_key = *settings;
    int rc = 0;

    if ((!settings->has_key || settings->key_is_default) && (rc = find_or_make_file(path)) == 0 &&
        (rc = read_file(&with_key, path)) < 0)
        error_set("%s. Or " OTHER_WAY, error_text());
    memcpy(key, with_key.key, SECRET_SIZE);
    secret_mix(key, "attach", "", 0);
    explicit_bzero(with_key.key, sizeof with_key.key);
    return rc;
}

void key_add_advice(const struct boot *boot)
{
    const char *own = boot->default_key, *usual = "~/.config/wireup/key";
    bool is_root = boot->settings->rank == 0;

    if (*own) /* the other hosts may have other home directories */
        error_set("%s. This rank has the default key: copy %s from rank 0's host to %s on %s, "
                  "or " OTHER_WAY,
                  error_text(), is_root ? own : usual, is_root ? usual : own,
                  is_root ? "the others" : "this one");
    else if (boot->settings->key_is_none)
        error_set("%s. This rank has key=none: set that on every rank, or on none", error_text());
}
